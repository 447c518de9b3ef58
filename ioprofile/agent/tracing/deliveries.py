"""Cuts the collector's endless capture into deliveries, which come about once a second.

The general reader makes a row of each thread, latency and size. The agent needs far less, and runs
for months beside a database, so it adds up the kernel's rows directly.
"""

import json
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from errno import EBADF
from itertools import islice
from typing import Any, NamedTuple

from ioprofile.aggregate import facts, frames, kinds
from ioprofile.aggregate.buckets import lower_bound
from ioprofile.aggregate.fold import split_waits
from ioprofile.aggregate.table import InFlight, Row, Task, errno_name
from ioprofile.system.syscalls import DIRECTIONS

# These are the file, process, call, errno and latency bucket of a frames.KEY.
_KEY = struct.Struct("<Q8xI4xHHh2x")
# Dropping this many low bits from the kernel's latency buckets makes them line up with
# totals.LATENCY_BOUNDS.
_FINE_BITS = 5
# At this many file names, the older half is forgotten. The half that is kept must be more than the
# collector remembers having sent, or a name would be missing.
_REMEMBERED_NAMES = 1 << 17
_SPARE_TASKS = 1024
# These select two of the sums of a row, as one long integer holds them.
_COUNT = (1 << 64) - 1
_DEVICE_UNKNOWN = _COUNT << 4 * 64

Frame = tuple[bytes, bytes]  # This is a kind and a payload.
# These are the file's name, the process, call, errno and latency, and whether device bytes are known.
_NamedKey = tuple[str, int, int, int, int, bool]


class SlowCall(NamedTuple):
    """A call that has returned, and took at least the recorder's `slower_than`."""

    process: int
    call: str
    filename: str
    seconds: float


@dataclass
class Delivery:
    """What the collector sent from one drain of the kernel's rows to the next."""

    start: float  # These two are seconds from the start of the collector's capture.
    end: float = 0.0
    frames: list[Frame] = field(default_factory=list)  # They need no earlier frame but the header.
    rows: list[Row] = field(default_factory=list)
    slow_calls: list[SlowCall] = field(default_factory=list)
    in_flight: list[InFlight] = field(default_factory=list)
    lineage: list[list[int]] = field(default_factory=list)  # Owners.learn explains these.
    without_file: Counter[int] = field(default_factory=Counter)  # These are calls, by process.
    dropped: int = 0
    notes: list[str] = field(default_factory=list)


def frames_in(piece: bytes) -> Iterator[Frame]:
    """Take apart what a collector has returned, which is always whole frames."""
    position = len(frames.MAGIC) if piece.startswith(frames.MAGIC) else 0
    while position < len(piece):
        kind, length, _ = frames.HEAD.unpack_from(piece, position)
        position += frames.HEAD.size + length
        yield kind, piece[position - length : position]


class Deliveries:
    """Reads the pieces of one collector."""

    def __init__(self, slower_than: float, stand_in: Callable[[str], str] = str) -> None:
        """`stand_in` gives the name under which a file's calls are added up in the rows."""
        self._stand_in = stand_in
        self.header: dict[str, Any] = {}
        self._slow_ns = slower_than * 1e9
        self._names: dict[int, tuple[str, bool]] = {}
        self._tasks: dict[int, Task] = {}
        self._begin(0.0)

    def _begin(self, start: float) -> None:
        self._open = Delivery(start)
        self._files: dict[int, tuple[str, bool]] = {}
        self._threads: set[int] = set()
        self._tasks_before: dict[int, Task] = {}

    def feed(self, piece: bytes) -> Delivery | None:
        """Return the delivery that this piece completes, if it does."""
        is_complete = False
        for kind, payload in frames_in(piece):
            if kind == frames.NAMES:
                self._read_names(json.loads(payload))
                continue
            if kind == frames.FACTS:
                told = json.loads(payload)
                # Every drain sends the threads' times, even an empty list, so they mark its end.
                is_complete |= "times" in told
                if not self._read_facts(told):
                    continue
            elif kind == frames.ROWS:
                self._read_rows(payload)
            elif kind == frames.EVENTS:
                layout = frames.EVENT_WITH_WAITS if self.header["waits"] else frames.EVENT
                for file, *_ in layout.iter_unpack(payload):
                    self._name_of(file)
            self._open.frames.append((kind, payload))
        return self._close() if is_complete else None

    def _close(self) -> Delivery:
        delivery = self._open
        delivery.end = (time.monotonic_ns() - self.header["clock"]) / 1e9
        names = [(number, *named) for number, named in self._files.items()]
        tasks = filter(None, (self._tasks_before.get(thread) or self._tasks.get(thread) for thread in self._threads))
        delivery.frames[:0] = [
            (frames.NAMES, json.dumps(names).encode()),
            (frames.FACTS, json.dumps(facts.tasks_fact(tasks)).encode()),
        ]
        # Each drain sends times for every living thread, so a thread without times has ended.
        if len(self._tasks) > len(self._threads) + _SPARE_TASKS:
            self._tasks = {thread: task for thread, task in self._tasks.items() if thread in self._threads}
        self._begin(delivery.end)
        return delivery

    def _read_names(self, names: list[tuple[int, str, bool]]) -> None:
        if len(self._names) > _REMEMBERED_NAMES:
            self._names = dict(islice(self._names.items(), _REMEMBERED_NAMES // 2, None))
        for number, name, is_storage in names:
            self._names.pop(number, None)
            self._names[number] = name, is_storage and kinds.may_be_storage(name)

    def _name_of(self, file: int) -> tuple[str, bool] | None:
        """Look a file up, and remember that this delivery must name it."""
        named = self._names.get(file)
        if named:
            self._files[file] = named
        return named

    def _read_facts(self, told: dict[str, Any]) -> bool:
        """Return whether these facts belong in a capture of this delivery."""
        delivery = self._open
        if not self.header:
            self.header = told
            return False
        if "lineage" in told:
            delivery.lineage += told["lineage"]
            return False
        if "note" in told:
            delivery.notes.append(told["note"])
            return False
        for task in map(Task._make, told.get("tasks", ())):
            self._tasks_before.setdefault(task.thread, self._tasks.get(task.thread, task))
            self._tasks[task.thread] = task
            self._threads.add(task.thread)
        self._threads.update(thread for _, thread, *_ in told.get("times", ()))
        delivery.in_flight += [InFlight(**call) for call in told.get("in_flight", ())]
        delivery.dropped += told.get("lost", 0) + told.get("half_seen", 0)
        return "ended" not in told

    def _read_rows(self, payload: bytes) -> None:
        layout = frames.SUMS_WITH_WAITS if self.header["waits"] else frames.SUMS
        rows = memoryview(payload)[frames.INTERVAL.size :]
        middle = len(rows) // (_KEY.size + layout.size) * _KEY.size
        keys, sums = rows[:middle], rows[middle:]
        # As one long integer, a row's 64-bit sums are all added at once, which halves the cost.
        groups: dict[tuple[int, ...], int] = defaultdict(int)
        for (file, process, call, error, latency), (packed,) in zip(
            _KEY.iter_unpack(keys), struct.iter_unpack(f"{layout.size}s", sums), strict=True
        ):
            groups[file, process, call, error, latency >> _FINE_BITS] += int.from_bytes(packed, "little")
        for key, total in self._named(groups).items():
            self._add_group(key, layout.unpack(total.to_bytes(layout.size, "little")))
        slowest = max((key[-1] for key in groups), default=0)
        if (lower_bound((slowest + 1) << _FINE_BITS) or 0) > self._slow_ns:
            self._find_slow_calls(_KEY.iter_unpack(keys), layout.iter_unpack(sums))

    def _named(self, groups: dict[tuple[int, ...], int]) -> dict[_NamedKey, int]:
        """Add up the groups whose files have the same stand-in, and drop those that are not storage."""
        merged: dict[_NamedKey, int] = defaultdict(int)
        for (file, process, code, error, latency), total in groups.items():
            named = self._name_of(file)
            if named is None:
                if error != EBADF:
                    self._open.without_file[process] += total & _COUNT
            elif named[1] and total & _COUNT:
                merged[self._stand_in(named[0]), process, code, error, latency, not total & _DEVICE_UNKNOWN] += total
        return merged

    def _find_slow_calls(self, keys: Iterable[tuple[int, ...]], sums: Iterable[tuple[int, ...]]) -> None:
        for (file, process, code, _, _), (count, _, nanoseconds, *_) in zip(keys, sums, strict=True):
            # The calls of one of the kernel's rows differ by 6% at most, so their mean stands for
            # each.
            if count and nanoseconds / count >= self._slow_ns:
                filename, is_storage = self._names.get(file, ("", False))
                if is_storage:
                    call = self.header["calls"][code >> 2]
                    self._open.slow_calls.append(SlowCall(process, call, filename, nanoseconds / count / 1e9))

    def _add_group(self, key: _NamedKey, sums: tuple[int, ...]) -> None:
        filename, process, code, error, latency, knows_device = key
        count, moved, nanoseconds, device_bytes, _, _, *waits = sums
        call = self.header["calls"][code >> 2]
        row = Row(
            process=process,
            thread=None,
            call=call,
            direction=DIRECTIONS[code & 3],
            filename=filename,
            errno=errno_name(error),
            interval=None,
            latency_bucket=lower_bound(latency << _FINE_BITS),
            size_bucket=None,
            stack=None,
            count=count,
            bytes=moved,
            seconds=nanoseconds / 1e9,
            device_bytes=device_bytes if knows_device else None,
            jumps=None,
            waits=split_waits(nanoseconds, waits) if waits else None,
        )
        self._open.rows.append(row)
