"""Work out how much of each row's time is due to its file, and what the calls waited for."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import compress

from ioprofile.aggregate.table import TIMELINE_FOLD, WAITS, CallsTable, Row, Sighting
from ioprofile.analysis.call_time import is_asynchronous, tracer_stop_of, without_tracer
from ioprofile.analysis.ledger import calls_by_thread, times_by_thread
from ioprofile.system.syscalls import family_of

_RUN_QUEUE = WAITS.index("run_queue")
_IS_OWN = [wait != "run_queue" for wait in WAITS]
# One call seldom waits longer than this for a CPU. It is two periods of a cgroup's quota.
_USUAL_MAX_DELAY = 0.2
# A call that is quicker than this, not counting strace's stops, has not been preempted.
_MIN_DELAY = 100e-6
# A call that takes this long has slept. Taking a free lock, or writing to the cache, is far
# quicker.
_BLOCKED_SECONDS = 0.001
# A call that was caught in flight says nothing about calls this many times shorter.
_MAX_AGE_RATIO = 20


def mean_seconds(row: Row) -> float:
    return (row.seconds or 0) / max(row.count, 1)


def main_wait(waits: Sequence[float]) -> str | None:
    """The named one of WAITS that took most of a call's own time, which the run queue is not."""
    seconds, cause = max(compress(zip(waits, WAITS, strict=True), _IS_OWN))
    return cause if seconds and cause != "other" else None


class Blame:
    """Subtracts strace's stops and the wait for a CPU from each row of a table."""

    def __init__(self, table: CallsTable) -> None:
        self._table = table
        self.tracer_stop = tracer_stop_of(table)
        self._delays = self._estimate_delays()
        self._overlap = _overlap_of_requests(table)
        self._sighted: defaultdict[tuple[str, str | None], list[Sighting]] = defaultdict(list)
        self._mounts = sorted(table.mounts or (), key=len, reverse=True)
        self.mount_of = cache(self._mount_of)
        self._remote_mounts = set()
        for sighting in table.sightings:
            call = sighting.call
            self._sighted[call.call, call.filename].append(sighting)
            if call.wait == "remote" and call.filename:
                self._remote_mounts.add(self.mount_of(call.filename))
        self._remote_mounts.discard(None)

    def run_queue(self, row: Row) -> float:
        """The seconds that these calls waited for a CPU."""
        if row.waits:
            return row.waits[_RUN_QUEUE]
        return self._delays.get(id(row), 0.0)

    def own(self, row: Row) -> float:
        """The seconds that these calls spent on their file, working or blocked."""
        return max(0.0, without_tracer(row, self.tracer_stop) - self.run_queue(row))

    def seconds(self, rows: Sequence[Row]) -> float:
        """The time that these calls can have held threads up. Requests that overlap count once."""
        in_calls = in_requests = longest = 0.0
        for row in rows:
            if is_asynchronous(row.call):
                in_requests += self.own(row)
                longest = max(longest, mean_seconds(row))
            else:
                in_calls += self.own(row)
        return in_calls + min(in_requests, max(in_requests / self._overlap, longest))

    def cause_of(self, row: Row) -> str | None:
        """The one of WAITS that took most of these calls' own time, where that is known."""
        if row.waits and (cause := main_wait(row.waits)):
            return cause
        has_slept = self.own(row) >= _BLOCKED_SECONDS * row.count
        if has_slept and family_of(row.call) in ("lock", "fcntl"):
            return "lock"
        if self._remote_mounts and self.mount_of(row.filename) in self._remote_mounts:
            return "remote"
        # Without measured waits, the snapshots are samples of what such calls wait for.
        votes: Counter[str | None] = Counter()
        for call, _, snapshots in self._sighted.get((row.call, row.filename), ()):
            if call.seconds <= _MAX_AGE_RATIO * mean_seconds(row):
                votes[call.wait] += snapshots
        if has_slept and votes:
            return votes.most_common(1)[0][0]
        return None

    def _mount_of(self, name: str) -> str | None:
        return next((mount for mount in self._mounts if f"{name}/".startswith(f"{mount.rstrip('/')}/")), None)

    def _estimate_delays(self) -> dict[int, float]:
        """Estimate each row's wait for a CPU where it was not measured. The keys are `id(row)`."""
        by_call = defaultdict(list)
        for row in self._table.rows:
            is_quick = without_tracer(row, self.tracer_stop) < _MIN_DELAY * row.count
            # Without a bucket, a row may hide a few slow calls among many quick ones.
            if not row.waits and not (is_quick and row.latency_bucket is not None):
                by_call[row.call].append(row)
        delays: dict[int, float] = defaultdict(float)
        for call, remaining in self._delays_by_call().items():
            # A call that loses its CPU becomes a slow call, so the wait is assigned to the slowest
            # rows first.
            rows = sorted(by_call[call], key=mean_seconds, reverse=True)
            for max_delay in (_USUAL_MAX_DELAY, remaining):
                for row in rows:
                    room = without_tracer(row, self.tracer_stop) - delays[id(row)]
                    delay = max(0.0, min(remaining, room, max_delay * row.count))
                    delays[id(row)] += delay
                    remaining -= delay
        return delays

    def _delays_by_call(self) -> dict[str, float]:
        """Return the longest that the calls of each name can have waited for a CPU.

        An upper bound is used so that no file is blamed for that wait.
        """
        delays: dict[str, float] = defaultdict(float)
        rows_by_thread = calls_by_thread(self._table)
        for time in times_by_thread(self._table.times):
            rows = [row for row in rows_by_thread.get(time.thread, ()) if not row.waits]
            in_calls = sum(without_tracer(row, self.tracer_stop) for row in rows)
            if not in_calls or not time.run_queue:
                continue
            # Of the time in calls that was not blocked, the same share is taken to be run queue as
            # in the rest of the thread's runnable time.
            not_blocked = max(0.0, in_calls - (time.file_wait or 0))
            delay = min(time.run_queue, not_blocked * time.run_queue / (time.cpu + time.run_queue))
            for row in rows:
                delays[row.call] += delay * without_tracer(row, self.tracer_stop) / in_calls
        return delays


def _overlap_of_requests(table: CallsTable) -> float:
    """How many asynchronous requests were in flight, on average, while any was."""
    by_interval = defaultdict(list)
    for row in table.also.get(TIMELINE_FOLD, ()):
        if is_asynchronous(row.call) and row.seconds:
            by_interval[row.interval].append(row)
    total = busy = 0.0
    for interval, rows in by_interval.items():
        seconds = sum(row.seconds or 0 for row in rows)
        total += seconds
        if interval is None:
            busy += seconds
        else:
            busy += min(seconds, max(interval_width(interval), *map(mean_seconds, rows)))
    busy = min(busy, table.coverage.duration_seconds or busy)
    return total / busy if busy else 1.0


def interval_width(interval: float) -> int:
    """The seconds that an interval of the timeline covers.

    There are 256 to each doubling of time.
    """
    return 1 << max(0, int(interval).bit_length() - 9)
