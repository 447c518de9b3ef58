"""The device table: what reached block devices, beside the kernel's own count of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from ioprofile.aggregate.device.beside import Beside, ProcessBytes, TargetBytes
from ioprofile.aggregate.table import changed_batches

DIRECTIONS = ("read", "write", "flush", "discard")
CAUSES = ("read", "direct", "sync", "writeback", "journal", "metadata", "swap", "other")
# These rows stand for the smallest files, or processes, of a capture that has too many to keep
# apart.
OTHER_FILES = "(other files)"
OTHER_PROCESSES = "(other processes)"


class DeviceRow(NamedTuple):
    """Stands for `count` requests. A key that is unknown, or was not asked for, is None."""

    device: str  # the kernel's name, such as "nvme0n1p2"
    filename: str | None  # This is None where there is no file, as for the journal.
    process: int | None  # For writeback, this is the process that dirtied the file.
    command: str | None
    cgroup: str | None
    direction: str  # one of DIRECTIONS
    cause: str  # one of CAUSES
    count: int  # type: ignore[assignment]  # hides tuple.count
    bytes: int
    timed: int  # This many of the requests are included in the two sums of time.
    queue_seconds: float  # This runs from submission until the driver took the request.
    device_seconds: float  # This runs from then until the request completed.
    interval: float | None = None  # where the interval begins, in seconds from the start


class Written(NamedTuple):
    """The bytes that calls wrote to a file. Stores through a memory mapping are not included."""

    device: str
    filename: str
    process: int | None
    command: str | None
    cgroup: str | None
    bytes: int


class DeviceCounters(NamedTuple):
    """How the kernel's counters of a device, as in /proc/diskstats, changed in `seconds`."""

    device: str
    seconds: float
    reads: int
    read_bytes: int
    writes: int
    written_bytes: int
    discards: int
    discarded_bytes: int
    flushes: int
    merges: int  # These requests were merged into others, and so are not in the counts above.
    busy_seconds: float  # At least one request was in flight for this long.
    request_seconds: float  # the sum of every request's time
    interval: float | None = None


class Pressure(NamedTuple):
    """I/O pressure (PSI): how long some tasks, or all non-idle tasks, waited for I/O."""

    seconds: float
    some_seconds: float
    full_seconds: float
    interval: float | None = None


_Timed = TypeVar("_Timed", DeviceRow, DeviceCounters, Pressure, ProcessBytes, TargetBytes)


@dataclass
class DeviceTable:
    """Several rows may have the same keys: always add them up."""

    # This maps the kernel's name of each device to the name to show.
    devices: dict[str, str] = field(default_factory=dict)
    has_rows: bool = False  # Requests were traced. Without eBPF a capture has only the counters.
    has_written: bool = False  # The bytes that calls wrote were counted.
    is_alone: bool = False  # The capture is of the devices, and holds no calls.
    rows: list[DeviceRow] = field(default_factory=list)
    written: list[Written] = field(default_factory=list)
    # Only the time range narrows the counters. Other filters do not.
    counters: list[DeviceCounters] = field(default_factory=list)
    pressure: list[Pressure] = field(default_factory=list)
    # These sum all rows in the time range by device, direction and cause, ignoring other filters.
    totals: list[DeviceRow] = field(default_factory=list)
    # This is filled only in a capture that also has calls.
    beside: Beside = field(default_factory=Beside)
    # Under Query.spool, `rows` has no intervals. Each function returns a batch of the rows that do.
    spooled: list[Callable[[], list[DeviceRow]]] = field(default_factory=list)

    def detailed_rows(self) -> Iterator[DeviceRow]:
        """The rows with all the keys that were asked for, and only a few in memory at a time."""
        if not self.spooled:
            yield from self.rows
        for batch in self.spooled:
            yield from batch()

    @property
    def size(self) -> int:
        return len(self.rows) + len(self.written) + len(self.counters) + len(self.pressure) + len(self.totals)


def joined(tables: Sequence[tuple[DeviceTable, float]]) -> DeviceTable:
    """Join several tables. Each comes with the seconds to add to its intervals."""
    whole = DeviceTable(
        has_rows=all(table.has_rows for table, _ in tables),
        has_written=all(table.has_written for table, _ in tables),
        is_alone=all(table.is_alone for table, _ in tables),
    )
    for table, offset in tables:
        whole.devices |= table.devices
        whole.rows += _later(table.rows, offset)
        whole.spooled += changed_batches(table.spooled, partial(_later, seconds=offset))
        whole.written += table.written
        whole.counters += _later(table.counters, offset)
        whole.pressure += _later(table.pressure, offset)
        whole.totals += _later(table.totals, offset)
        whole.beside.disks |= table.beside.disks
        whole.beside.target += _later(table.beside.target, offset)
        whole.beside.others += _later(table.beside.others, offset)
    return whole


def _later(rows: list[_Timed], seconds: float) -> list[_Timed]:
    return [row if row.interval is None else row._replace(interval=row.interval + seconds) for row in rows]
