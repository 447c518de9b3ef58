"""Add up the kernel's rows of a framed capture, and turn the sums into rows of the calls table."""

from collections.abc import Callable, Sequence
from operator import add
from typing import TYPE_CHECKING, NamedTuple

from ioprofile.aggregate import columns, overflow
from ioprofile.aggregate.buckets import coarse, coarse_interval, lower_bound
from ioprofile.aggregate.columns import Column, ColumnRows
from ioprofile.aggregate.table import Detail, Row, Task, errno_name
from ioprofile.system.syscalls import DIRECTIONS

if TYPE_CHECKING:
    from ioprofile.aggregate.many_sums import ManySums

_Key = tuple[int, int, int, str, int, float | None, int, int, int, str | None, str | None]
Sums = dict[_Key, Sequence[int]]
_NO_TASK = Task(0, 0, None)
_in_seconds = (1e9).__rtruediv__  # This takes nanoseconds, and is quicker than a function.
_CALL = 4  # This is an index into frames.KEY.


class Legend(NamedTuple):
    """What the numbers in one capture's keys and sums mean."""

    calls: list[str | None]
    stacks: dict[int, tuple[str, ...]]
    knows_jumps: bool
    is_sampled: bool  # A sampled capture has the number of samples where others have that of calls.


def split_waits(nanoseconds: int, waits: Sequence[int]) -> tuple[float, ...]:
    """Return the seconds of each wait, adjusted to add up to the call's time.

    The kernel measures them with several clocks, so the raw figures may exceed it.
    """
    named = waits[:-1]
    explained = sum(named)
    if explained > max(nanoseconds, 0):
        return *(wait * nanoseconds / explained / 1e9 for wait in named), 0.0
    return *map(_in_seconds, named), (nanoseconds - explained) / 1e9


class Fold:
    """Adds up the kernel's rows under the keys that one Detail keeps."""

    def __init__(self, detail: Detail, processes: dict[int, Task]) -> None:
        self._processes = processes
        self._detail = detail
        self._sums: Sums = {}
        self._many: ManySums | None = None
        self._max_keys = overflow.MAX_KEYS

    @property
    def loose_rows(self) -> int:
        return len(self._sums)

    @property
    def rows_in_columns(self) -> int:
        return self._many.distinct if self._many else 0

    def add(self, second: int, rows: list[tuple[str, tuple[int, ...], tuple[int, ...]]]) -> None:
        threads = Detail.THREADS in self._detail
        latencies = Detail.LATENCIES in self._detail
        sizes = Detail.SIZES in self._detail
        stacks = Detail.STACKS in self._detail
        is_coarse = Detail.COARSE in self._detail
        any_file = Detail.ANY_FILE in self._detail
        commands = Detail.COMMANDS in self._detail
        cgroups = Detail.CGROUPS in self._detail
        command = cgroup = None
        keeps_process = threads
        interval = None
        if Detail.INTERVALS in self._detail:
            interval = coarse_interval(second) if is_coarse else second
        if Detail.TRANSFERS in self._detail:
            rows = [row for row in rows if row[1][_CALL] & 3]
        for name, (_, stack, pid, tid, call, error, latency, size), sums in rows:
            if is_coarse:
                latency = coarse(latency)
                size = coarse(size)
            if commands or cgroups:
                task = self._processes.get(pid, _NO_TASK)
                command = task.command if commands else None
                cgroup = task.cgroup if cgroups else None
                # A process whose name has not come yet keeps its number, to be named at the end.
                keeps_process = threads or task is _NO_TASK
            key = (
                pid if keeps_process else 0,
                tid if threads and pid else 0,
                call,
                "" if any_file else name,
                error,
                interval,
                latency if latencies else -1,
                size if sizes else -1,
                stack if stacks else 0,
                command,
                cgroup,
            )
            before = self._sums.get(key)
            self._sums[key] = tuple(map(add, before, sums)) if before else sums

    def make_room(self, note: Callable[[str], None]) -> None:
        if len(self._sums) > self._max_keys:
            self._sums = overflow.with_room(self._sums, note)
            # Keys that differ in interval, bucket or stack cannot be merged, so the table may stay
            # large. The limit is raised so that this does not cause a pass for every frame.
            self._max_keys = max(overflow.MAX_KEYS, 2 * len(self._sums))

    def compact(self) -> None:
        """Move the sums into columns, if they are many. Only `take_rows` gives those back."""
        if len(self._sums) < columns.MIN_ROWS:
            return
        from ioprofile.aggregate.many_sums import ManySums

        if self._many is None:
            key, sums = next(iter(self._sums.items()))
            self._many = ManySums(len(key), len(sums))
        self._many.add(self.take_sums())

    def take_sums(self) -> Sums:
        sums, self._sums = self._sums, {}
        return sums

    def take_rows(self, legend: Legend) -> Sequence[Row]:
        many, self._many = self._many, None
        if many is None:
            return self.rows_of(self.take_sums(), legend)
        if self._sums:
            many.add(self.take_sums())
        return self._columns_of(many, legend)

    def rows_of(self, sums: Sums, legend: Legend) -> list[Row]:
        calls, stacks = legend.calls, legend.stacks
        has_jumps = legend.knows_jumps and Detail.JUMPS in self._detail
        rows = [
            Row(
                pid or None,
                tid or None,
                calls[call >> 2] or "",
                DIRECTIONS[call & 3],
                name,
                errno_name(error),
                interval,
                lower_bound(latency),
                lower_bound(size),
                stacks.get(stack),
                count,
                moved,
                nanoseconds / 1e9,
                None if device_unknown else device_bytes,
                jumps if has_jumps and call & 3 else None,
                split_waits(nanoseconds, waits) if waits else None,
                command,
                cgroup,
            )
            for (pid, tid, call, name, error, interval, latency, size, stack, command, cgroup), (
                count, moved, nanoseconds, device_bytes, device_unknown, jumps, *waits,
            ) in sums.items()
        ]  # fmt: skip
        if legend.is_sampled:
            return [row._replace(count=0, bytes=0, samples=row.count) for row in rows]
        return rows

    def _columns_of(self, many: "ManySums", legend: Legend) -> ColumnRows:
        """The same rows as `rows_of` gives."""
        keys, (count, moved, nanoseconds, device_bytes, device_unknown, jumps, *waits) = many.columns()
        pid, tid, call, name, error, interval, latency, size, stack, command, cgroup = keys
        rows = range(len(count))
        fields = {
            "process": pid.column(lambda number: number or None),
            "thread": tid.column(lambda number: number or None),
            "call": call.column(lambda number: legend.calls[number >> 2] or ""),
            "direction": call.column(lambda number: DIRECTIONS[number & 3]),
            "filename": name.column(),
            "errno": error.column(errno_name),
            "interval": interval.column(),
            "latency_bucket": latency.column(lower_bound),
            "size_bucket": size.column(lower_bound),
            "stack": stack.column(legend.stacks.get),
            "count": Column(count),
            "bytes": Column(moved),
            "seconds": Column(nanoseconds, _in_seconds),
            "device_bytes": Column(rows, lambda row: None if device_unknown[row] else device_bytes[row]),
            "command": command.column(),
            "cgroup": cgroup.column(),
        }
        if legend.knows_jumps and Detail.JUMPS in self._detail:
            fields["jumps"] = Column(rows, lambda row: jumps[row] if call.values[call.codes[row]] & 3 else None)
        if waits:
            fields["waits"] = Column(rows, lambda row: split_waits(nanoseconds[row], [wait[row] for wait in waits]))
        if legend.is_sampled:
            fields |= {"count": Column([0]), "bytes": Column([0]), "samples": Column(count)}
        return ColumnRows(len(rows), name.values, fields)
