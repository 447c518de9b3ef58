"""The calls table: what every capture is read into, and every report is made from."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntFlag
from errno import errorcode
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ioprofile.clock import Moment
from ioprofile.system.syscalls import family_of, is_on_request

if TYPE_CHECKING:
    from ioprofile.aggregate.device.table import DeviceTable
    from ioprofile.aggregate.spool import Spool

# A call's time is split into these parts. `Row.waits` and `Event.waits` have seconds in this order.
WAITS = ("cpu", "run_queue", "storage", "journal", "throttle", "lock", "remote", "other")
ALL_CALLS = ("all",)  # As Query.calls, this selects every call.
UNKNOWN_FILE = "(unknown)"  # This is the file of a sampled wait that /proc does not name.


class Row(NamedTuple):
    """Stands for `count` calls.

    A key that was not asked for, and a sum that is not known, is None.
    """

    process: int | None
    thread: int | None
    call: str
    # This is "read" or "write" for a call that moves data. It tells apart the two files of a copy.
    direction: str | None
    filename: str  # Bytes that are not UTF-8 are surrogate escapes, as in os.fsdecode.
    errno: str | None  # This is a name such as "ENOENT", or None for calls that succeeded.
    interval: float | None  # where the interval begins, in seconds from the start of the capture
    # This is the bucket's lower bound in nanoseconds. Each doubling has 16 buckets.
    latency_bucket: int | None
    size_bucket: int | None  # This is the bucket's lower bound in bytes moved.
    stack: tuple[str, ...] | None  # outermost frame first
    count: int  # type: ignore[assignment]  # hides tuple.count
    bytes: int
    seconds: float | None
    device_bytes: int | None
    jumps: int | None  # reads and writes that did not begin where the file's previous one ended
    waits: tuple[float, ...] | None = None  # seconds for each of WAITS, which add up to `seconds`
    command: str | None = None  # the process's name
    cgroup: str | None = None
    # A sampled row has blocked time but no counted calls, so its `count` and `bytes` are zero. A
    # report uses `counted` and `moved`, which are None for such a row.
    samples: int | None = None

    @property
    def counted(self) -> int | None:
        return self.count if self.samples is None else None

    @property
    def moved(self) -> int | None:
        return self.bytes if self.samples is None else None


# What a call returns in the kernel when a signal interrupts it, as strace names it.
_RESTARTS = {512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK"}


def errno_name(number: int) -> str | None:
    if not number:
        return None
    return _RESTARTS.get(number) or errorcode.get(number) or f"E{number}"


class Event(NamedTuple):
    """One single call."""

    start: float | None  # seconds from the start of the capture
    process: int | None
    thread: int | None
    call: str
    filename: str
    errno: str | None
    fd: int | None
    offset: int | None
    requested: int | None
    bytes: int
    seconds: float | None
    waits: tuple[float, ...] | None = None
    clock: float | None = None  # This is the clock time at which it began. See clock.py.


class Task(NamedTuple):
    """The names of one thread. None of them comes from a command line."""

    process: int
    thread: int
    command: str | None  # the process's name; for PostgreSQL, with its kind of backend
    name: str | None = None  # the thread's own name
    cgroup: str | None = None

    @property
    def label(self) -> str | None:
        """The name to show beside the thread's ID.

        A main thread uses the name of its process, which may say more.
        """
        if self.thread == self.process:
            return self.command or self.name
        return self.name or self.command


class InFlight(NamedTuple):
    """A call on a file that had not returned when the collector looked."""

    process: int
    thread: int
    call: str
    filename: str | None
    seconds: float  # It has lasted at least this long.
    holder: int | None = None  # the process that holds the lock which the call waits for
    wait: str | None = None  # one of WAITS
    before_capture: bool = False  # It was already blocked when the capture began.


class Sighting(NamedTuple):
    """The longest of the similar calls that snapshots caught in flight. It may since have ended."""

    call: InFlight
    start: float  # seconds from the start of the capture
    snapshots: int  # how often such a call was caught


class CpuQuota(NamedTuple):
    """A cgroup's limit on CPU time, and how often it stopped the cgroup during the capture."""

    cgroup: str
    cpus: float
    periods: int
    throttled_periods: int


class ThreadTime(NamedTuple):
    """How one thread spent the seconds that it lived in one interval, or in all of them."""

    process: int
    thread: int
    # This is where the interval begins, or None if all intervals were added up.
    interval: float | None
    seconds: float
    cpu: float
    run_queue: float
    # This is the time blocked on files, or None if the collector cannot tell.
    file_wait: float | None = None

    def plus(self, other: "ThreadTime") -> "ThreadTime":
        file_wait = None
        if self.file_wait is not None and other.file_wait is not None:
            file_wait = self.file_wait + other.file_wait
        return self._replace(
            seconds=self.seconds + other.seconds,
            cpu=self.cpu + other.cpu,
            run_queue=self.run_queue + other.run_queue,
            file_wait=file_wait,
        )


class Detail(IntFlag):
    """The optional columns of a row.

    Readers fold away the rest, so memory follows what was asked.
    """

    NONE = 0
    THREADS = 1  # process and thread
    INTERVALS = 2
    LATENCIES = 4
    SIZES = 8
    JUMPS = 16
    STACKS = 32
    ALL = 63
    # Each doubling has one bucket, and intervals widen with time, at 256 to each doubling.
    COARSE = 64
    ANY_FILE = 128  # Every filename is the empty string.
    COMMANDS = 256
    CGROUPS = 512
    TRANSFERS = 8192  # A reader may leave out the calls that neither read nor write.

    @property
    def by_number(self) -> "Detail":
        """The same fold for a reader that knows processes only by number, and names them later."""
        names = Detail.COMMANDS | Detail.CGROUPS
        if self & names:
            return self & ~names | Detail.THREADS
        return self


# These folds for Query.also stay small however long the capture is.
SIZES_FOLD = Detail.SIZES | Detail.COARSE | Detail.TRANSFERS
TIMELINE_FOLD = Detail.INTERVALS | Detail.LATENCIES | Detail.COARSE | Detail.ANY_FILE
STACKS_FOLD = Detail.STACKS | Detail.ANY_FILE


@dataclass(frozen=True)
class Query:
    """What to keep while reading a capture."""

    detail: Detail = Detail.NONE
    all_fds: bool = False  # This also keeps sockets, pipes, terminals and unknown descriptors.
    on_events: Callable[[list[Event]], None] | None = None  # receives single calls, in batches
    also: tuple[Detail, ...] = ()  # These are further tables to fold in the same pass.
    # These are globs. One without a slash is matched against the last component of a path.
    paths: tuple[str, ...] = ()
    # These are names of calls or of families, or "all". An empty tuple selects the classic calls.
    calls: tuple[str, ...] = ()
    since: float = 0  # seconds from the start of each capture
    until: float = math.inf
    # Readers turn these into `since` and `until` once they know when a capture began.
    since_clock: Moment | None = None
    until_clock: Moment | None = None
    # With a spool, readers put the rows of the last fold aside as they go: see CallsTable.spooled.
    spool: "Spool | None" = None

    @property
    def folds(self) -> tuple[Detail, ...]:
        return self.detail, *self.also

    @property
    def has_range(self) -> bool:
        return self.since > 0 or self.until < math.inf or self.has_clock_times

    @property
    def has_clock_times(self) -> bool:
        return bool(self.since_clock or self.until_clock)

    @property
    def is_filtered(self) -> bool:
        return bool(self.paths or self.names_calls or self.has_range)

    @property
    def names_calls(self) -> bool:
        return bool(self.calls) and "all" not in self.calls

    def wants_file(self, name: str) -> bool:
        leaf = name.rpartition("/")[2]
        return not self.paths or any(
            name == glob or fnmatchcase(name if "/" in glob else leaf, glob) for glob in self.paths
        )

    def wants_call(self, name: str) -> bool:
        if not self.calls:
            return not is_on_request(name)
        return "all" in self.calls or name in self.calls or family_of(name) in self.calls

    def seconds_within(self, duration: float | None) -> float | None:
        """How much of a capture's length lies in the range."""
        return None if duration is None else max(0.0, min(duration, self.until) - self.since)


@dataclass
class Coverage:
    """How much of the target's I/O the rows stand for."""

    collector: str
    duration_seconds: float | None = None
    has_times: bool = True
    partial: bool = False  # the capture was cut off
    lines_not_understood: int = 0
    calls_without_file: int = 0
    # These were still running when the capture ended, and so are in no row.
    calls_unfinished: int = 0
    events_lost: int = 0
    # This counts the runs of a syscall hook that the kernel skipped, for any process.
    hooks_skipped: int = 0
    calls_half_seen: int = 0  # This counts the target's calls whose entry or exit was not seen.
    # This lists the kinds of I/O that were used but are not in the rows: "io_uring", "mmap",
    # "libaio".
    unseen: list[str] = field(default_factory=list)
    has_events: bool = True  # single calls can be read from it
    has_stacks: bool = False
    has_histograms: bool = True
    notes: list[str] = field(default_factory=list)  # whatever else limits the answer
    has_waits: bool = False
    # This holds the seconds of each call that is left out by default and was not asked for.
    left_out: dict[str, float] = field(default_factory=dict)
    # This counts the samples of threads. It is None if calls were counted instead.
    samples: int | None = None

    @property
    def is_sampled(self) -> bool:
        """Whether times are statistical, and counts and bytes unknown."""
        return self.samples is not None


@dataclass
class CallsTable:
    """The rows of one or more captures. Several rows may have the same keys: always add them up."""

    rows: Sequence[Row]
    coverage: Coverage
    started: float | None = None  # in seconds since the epoch
    # This holds the rows for each of Query.also.
    also: dict[Detail, Sequence[Row]] = field(default_factory=dict)
    mounts: list[str] | None = None  # the target's mount points
    # This is the change in /proc/PID/io. It is None if that is unknown or a filter applies.
    accounted: dict[str, int] | None = None
    device: "DeviceTable | None" = None  # what reached block devices, if the capture watched any
    # The keys are thread IDs, and the most recently updated task comes last.
    tasks: dict[int, Task] = field(default_factory=dict)
    in_flight: list[InFlight] = field(default_factory=list)  # the latest snapshot
    times: list[ThreadTime] = field(default_factory=list)  # by interval if Query.detail has them
    clock: float | None = None  # `started`, or the time of day at which a log without dates began
    since: float = 0  # where the query's range begins, in seconds from the start
    whole_seconds: float | None = None  # the length of the capture, whatever the range
    sightings: list[Sighting] = field(default_factory=list)  # from every snapshot
    cpu_quotas: list[CpuQuota] = field(default_factory=list)  # only those that throttled the target
    stopped: list[int] = field(default_factory=list)  # the processes that were stopped at the end
    unplaced_seconds: float = 0  # the notable time in sleeps that none of a sampler's samples caught
    # Each function returns a batch of the rows that went to Query.spool. The newest rows of that
    # fold stay in memory with the other folds.
    spooled: list[Callable[[], Sequence[Row]]] = field(default_factory=list)

    def spooled_rows(self) -> Iterator[Row]:
        """Every row of the last fold, with only a few in memory at a time."""
        for batch in self.spooled:
            yield from batch()
        yield from [self.rows, *self.also.values()][-1]

    @property
    def size(self) -> int:
        """The rows of all folds, and what is kept for each thread."""
        beside_rows = len(self.tasks) + len(self.times) + (self.device.size if self.device else 0)
        # A fold that is kept as columns takes next to no memory.
        in_lists = sum(len(rows) for rows in self.also.values() if isinstance(rows, list))
        return len(self.rows) + in_lists + beside_rows

    @property
    def is_of_devices(self) -> bool:
        """Whether the capture is of devices alone, and so says nothing of calls."""
        return self.device is not None and self.device.is_alone


_Batch = TypeVar("_Batch")


def changed_batches(
    batches: list[Callable[[], _Batch]], change: Callable[[_Batch], _Batch]
) -> list[Callable[[], _Batch]]:
    """A table's `spooled`, with a change that is made to each batch when it is read."""

    def changed(batch: Callable[[], _Batch]) -> Callable[[], _Batch]:
        return lambda: change(batch())

    return list(map(changed, batches))
