"""Sum the device table by group, direction and cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from ioprofile.aggregate.device.table import DeviceRow, DeviceTable
from ioprofile.aggregate.table import CallsTable, Query, changed_batches
from ioprofile.analysis.pivot import Part, View, grouping_of_names
from ioprofile.analysis.roles import load_roles
from ioprofile.errors import CannotAnswerError

# Bytes show the shares of a device more plainly than times do, because requests overlap in time.
DEFAULT_CELL = "sizes"
Key = tuple[Part, ...]


@dataclass(slots=True)
class Sums:
    """The sums over some requests."""

    count: int = 0
    bytes: int = 0  # For a discard, these are the bytes that it freed.
    read_bytes: int = 0
    written_bytes: int = 0
    flushes: int = 0
    timed: int = 0
    queued: float = 0.0
    on_device: float = 0.0

    def add(self, row: DeviceRow) -> None:
        self.count += row.count
        self.bytes += row.bytes
        self.timed += row.timed
        self.queued += row.queue_seconds
        self.on_device += row.device_seconds
        if row.direction == "read":
            self.read_bytes += row.bytes
        elif row.direction == "write":
            self.written_bytes += row.bytes
        elif row.direction == "flush":
            self.flushes += row.count

    @property
    def moved(self) -> int:
        return self.read_bytes + self.written_bytes

    def known(self, seconds: float) -> float | None:
        """Round a sum of time for a report, or return None if no request was timed."""
        return None if self.count and not self.timed else round(seconds, 9)

    @property
    def seconds(self) -> float | None:
        return self.known(self.queued + self.on_device)

    def mean(self, seconds: float) -> float | None:
        return seconds / self.timed if self.timed else None

    def value(self, cell: str, aggregate: str = "sum") -> float | None:
        """The figure that orders lines. Discards move no data, so their bytes do not count."""
        if cell == "times":
            return self.seconds if aggregate == "sum" else self.mean(self.queued + self.on_device)
        amount = self.count if cell == "count" else self.moved
        if aggregate == "sum":
            return amount
        return amount / self.count if self.count else None


class Line(NamedTuple):
    key: Key
    direction: str
    cause: str
    sums: Sums


@dataclass
class DevicePivot:
    view: View
    lines: list[Line]  # The largest comes first.
    total: Sums  # It includes the groups that are omitted.
    omitted: int = 0  # This counts the groups that --top left out.


def sum_of(rows: Iterable[DeviceRow]) -> Sums:
    sums = Sums()
    for row in rows:
        sums.add(row)
    return sums


def require_device_view(view: View, query: Query) -> None:
    """Refuse what only a capture of calls can answer."""
    if unknown := {"pid", "stack"}.intersection(view.keys):
        raise CannotAnswerError(f"a device's requests have no -g {min(unknown)}", "use -g process or -g command")
    if view.aggregate not in ("sum", "avg") or view.histograms:
        raise CannotAnswerError("a device's requests have sums, and no percentiles or histograms", "use -a sum or avg")
    if view.waits:
        raise CannotAnswerError(
            "a device's requests have queue time and device time, and no waits", "leave out --waits"
        )
    if query.names_calls or query.all_fds:
        raise CannotAnswerError(
            "--call and --all-fds choose calls, and a device has requests", "use --path or -g cause"
        )


def devices_in(table: CallsTable, query: Query, names: Iterable[str] = ()) -> DeviceTable:
    """The capture's device table, narrowed to the query's paths and the named devices."""
    whole = table.device
    if whole is None:
        raise CannotAnswerError("this capture says nothing of devices", "capture with ioprofile --device PATH -k FILE")
    devices = whole.devices
    if names:
        devices = {name: devices[name] for name in (_device_named(whole, each) for each in names)}

    def is_wanted(device: str, filename: str | None) -> bool:
        return device in devices and (not query.paths or (filename is not None and query.wants_file(filename)))

    def wanted(rows: list[DeviceRow]) -> list[DeviceRow]:
        return [row for row in rows if is_wanted(row.device, row.filename)]

    return replace(
        whole,
        devices=devices,
        rows=wanted(whole.rows),
        spooled=changed_batches(whole.spooled, wanted),
        written=[row for row in whole.written if is_wanted(row.device, row.filename)],
        counters=[each for each in whole.counters if each.device in devices],
        totals=[row for row in whole.totals if row.device in devices],
    )


def without_calls(table: CallsTable, query: Query, names: Sequence[str]) -> CallsTable:
    """The capture as if it were of the named devices alone. With no names, it stays as it is."""
    if not names:
        return table
    return replace(table, rows=[], in_flight=[], device=replace(devices_in(table, query, names), is_alone=True))


def _device_named(table: DeviceTable, text: str) -> str:
    """Find a device by the last part of a path, since the capture may be of another machine."""
    for name, label in table.devices.items():
        if text.rpartition("/")[2] in (name, label):
            return name
    raise CannotAnswerError(f"this capture has no device {text!r}", f"choose from {', '.join(table.devices.values())}")


def device_pivot(table: DeviceTable, view: View, mounts: list[str] | None) -> DevicePivot:
    key_of = key_function(table, view, mounts)
    groups: dict[Key, Sums] = defaultdict(Sums)
    cells: dict[tuple[Key, str, str], Sums] = defaultdict(Sums)
    for row in table.rows:
        key = key_of(row)
        groups[key].add(row)
        cells[key, row.direction, row.cause].add(row)

    def rank(key: object, sums: Sums) -> tuple[float, int, str]:
        return -(sums.value(view.cell, view.aggregate) or 0), -sums.count, str(key)

    shown = set(sorted(groups, key=lambda key: rank(key, groups[key]))[: view.top])
    lines = [Line(*cell, sums) for cell, sums in cells.items() if cell[0] in shown]
    lines.sort(key=lambda line: rank(line[:3], line.sums))
    return DevicePivot(view, lines, sum_of(table.rows), len(groups) - len(shown))


class Share(NamedTuple):
    """All that one group asked of the devices, with the cause and the file that had most of it."""

    key: Key
    sums: Sums
    cause: str
    filename: str | None


def shares_of(table: DeviceTable, view: View, mounts: list[str] | None = None) -> list[Share]:
    """A share for each group, with the most bytes first."""
    key_of = key_function(table, view, mounts)
    groups: dict[Key, list[DeviceRow]] = defaultdict(list)
    for row in table.rows:
        groups[key_of(row)].append(row)
    shares = []
    for key, rows in groups.items():
        causes: Counter[str] = Counter()
        files: Counter[str] = Counter()
        for row in rows:
            weight = row.count + (row.bytes if row.direction != "discard" else 0)
            causes[row.cause] += weight
            if row.filename is not None:
                files[row.filename] += weight
        filename = max(files, key=files.__getitem__, default=None)
        shares.append(Share(key, sum_of(rows), max(causes, key=causes.__getitem__), filename))
    return sorted(shares, key=lambda share: (-share.sums.moved, -share.sums.count, str(share.key)))


def key_function(table: DeviceTable, view: View, mounts: list[str] | None) -> Callable[[DeviceRow], Key]:
    if "mount" in view.keys and not mounts and table.rows:
        raise CannotAnswerError("this capture does not list its mounts", "use -g dir or -g device")
    parts = [_part_function(view, key, mounts) for key in view.keys]
    return lambda row: tuple(part_of(row) for part_of in parts)


def _part_function(view: View, key: str, mounts: list[str] | None) -> Callable[[DeviceRow], Part]:
    if key in DeviceRow._fields:
        return attrgetter(key)
    group_of: Callable[[str], Part]
    if key == "role":
        group_of = cache((view.roles or load_roles(None)).role_of)
    else:
        group_of = cache(grouping_of_names(mounts, view, key))
    return lambda row: None if row.filename is None else group_of(row.filename)
