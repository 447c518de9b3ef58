"""What ioprofile's own captures say about themselves and their threads, in either format."""

import math
from collections.abc import Iterable
from typing import Any

from ioprofile.aggregate.table import CallsTable, CpuQuota, Detail, InFlight, Query, Sighting, Task, ThreadTime

_COUNTERS = ("read_bytes", "write_bytes", "rchar", "wchar")
# A collector takes its snapshot a little after the second that the snapshot closes.
_SNAPSHOT_DELAY_SECONDS = 0.5
# A live view may run for months, and a server may start a process for each request.
_REMEMBERED_TASKS = 1 << 15
_MAX_SIGHTINGS = 4096


def tasks_fact(tasks: Iterable[Task]) -> dict[str, Any]:
    """Build the fact that lists new or renamed threads. A collector sends it before their rows."""
    return {"tasks": [list(task) for task in tasks]}


def in_flight_fact(calls: Iterable[InFlight], at: float) -> dict[str, Any]:
    """Build the fact that lists every call that has not returned, `at` seconds from the start."""
    snapshot = [call._replace(seconds=round(call.seconds, 6))._asdict() for call in calls]
    return {"in_flight": snapshot, "at": round(at, 6)}


def times_fact(times: Iterable[ThreadTime]) -> dict[str, Any]:
    """Build the fact of how each thread spent the time since the last such fact."""
    return {"times": [[None if part is None else round(part, 6) for part in time] for time in times]}


def cpu_quotas_fact(second: float, quotas: Iterable[CpuQuota]) -> dict[str, Any]:
    """Build the fact of each quota's periods in the interval that began at `second`."""
    return {"quotas_second": second, "cpu_quotas": [list(quota) for quota in quotas]}


def stopped_fact(processes: Iterable[int]) -> dict[str, Any]:
    """Build the fact that lists the processes that are stopped as the capture ends."""
    return {"stopped": list(processes)}


def samples_fact(second: int, samples: int) -> dict[str, Any]:
    """Build the fact of how many samples were taken in the interval that began at `second`."""
    return {"samples": [second, samples]}


def checked(facts: dict[str, Any]) -> dict[str, Any]:
    """Convert each value to its type, so that damage raises here and not in a report."""
    converted: dict[str, Any] = {}
    for key in ("started", "ended"):
        if key in facts:
            # Going through whole microseconds refuses infinity and NaN.
            converted[key] = int(float(facts[key]) * 1e6) / 1e6
    if "unplaced" in facts:
        converted["unplaced"] = _seconds(facts["unplaced"])
    if facts.get("mounts"):
        converted["mounts"] = list(map(str, facts["mounts"]))
    if facts.get("accounted"):
        converted["accounted"] = {key: int(facts["accounted"][key]) for key in _COUNTERS}
    return facts | converted


def with_facts(table: CallsTable, facts: dict[str, Any]) -> CallsTable:
    if "started" in facts and "ended" in facts:
        table.coverage.duration_seconds = facts["ended"] - facts["started"]
    table.mounts, table.accounted = facts.get("mounts") or None, facts.get("accounted") or None
    table.unplaced_seconds = facts.get("unplaced", 0)
    return table


class ThreadFacts:
    """Gathers the facts `tasks`, `in_flight` and `times` of one capture."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._keeps_intervals = Detail.INTERVALS in query.detail
        self.tasks: dict[int, Task] = {}
        # This holds the latest names of each process, from any of its threads.
        self.processes: dict[int, Task] = {}
        self._in_flight: list[InFlight] = []
        self._times: dict[tuple[int, int, float | None], ThreadTime] = {}
        self._sightings: dict[tuple[object, ...], Sighting] = {}
        self._quotas: dict[str, CpuQuota] = {}
        self._stopped: list[int] = []
        self._living: set[int] = set()

    def __len__(self) -> int:
        return len(self.tasks) + len(self._times)

    def read(self, facts: dict[str, Any]) -> None:
        """Raises ValueError, TypeError, KeyError or OverflowError for a damaged fact."""
        # Version 1 names only the processes that it found at the start.
        for process in facts.get("processes", ()):
            pid = int(process["pid"])
            if process.get("name") and pid not in self.tasks:
                self._add_task(Task(pid, pid, str(process["name"])))
        for process, thread, command, name, cgroup, *_ in facts.get("tasks", ()):
            self._add_task(Task(int(process), int(thread), _text(command), _text(name), _text(cgroup)))
        if "in_flight" in facts:
            self._read_snapshot(facts["in_flight"], _seconds(facts["at"]))
        for process, thread, interval, seconds, cpu, run_queue, file_wait, *_ in facts.get("times", ()):
            parts = _seconds(seconds), _seconds(cpu), _seconds(run_queue)
            on_files = None if file_wait is None else _seconds(file_wait)
            self._add_time(ThreadTime(int(process), int(thread), _seconds(interval), *parts, on_files))
        if "times" in facts:
            self._living = {int(time[1]) for time in facts["times"]}
        for cgroup, cpus, periods, throttled, *_ in facts.get("cpu_quotas", ()):
            quota = CpuQuota(str(cgroup), _seconds(cpus), int(periods), int(throttled))
            self._add_quota(quota, _seconds(facts.get("quotas_second", 0)))
        self._stopped += map(int, facts.get("stopped", ()))

    def take_into(self, table: CallsTable) -> CallsTable:
        """Give the table every name, the latest snapshot, and the times since the last take."""
        table.tasks = table.tasks | self.tasks
        table.in_flight = self._in_flight or table.in_flight
        table.times = list(self._times.values())
        table.sightings = list(self._sightings.values())
        table.cpu_quotas = [quota for quota in self._quotas.values() if quota.throttled_periods]
        table.stopped = list(self._stopped)
        self._times = {}
        if len(self.tasks) > 2 * _REMEMBERED_TASKS:
            self._forget_tasks(but={time.thread for time in table.times})
        return table

    def forget_ended(self, name: str) -> bool:
        """If there are too many threads, merge the oldest ended ones and return True.

        The merged thread is called `name`.
        """
        if len(self.tasks) <= 2 * _REMEMBERED_TASKS + len(self._living):
            return False
        self._forget_tasks(but=self._living)
        self._add_task(Task(0, 0, name))
        times, self._times = self._times, {}
        for time in times.values():
            if time.thread not in self.tasks:
                time = time._replace(process=0, thread=0)
            key = time.process, time.thread, time.interval
            self._times[key] = self._times[key].plus(time) if key in self._times else time
        return True

    def _forget_tasks(self, but: set[int]) -> None:
        """Keep the newest names, and those of the threads that still report their times."""
        for thread in list(self.tasks)[:-_REMEMBERED_TASKS]:
            if thread not in but:
                del self.tasks[thread]
        for process in self.processes.keys() - {task.process for task in self.tasks.values()}:
            del self.processes[process]

    def _add_task(self, task: Task) -> None:
        # A later fact may lack a value, such as the cgroup of a process that has ended. The earlier
        # value is then kept.
        if known := self.processes.get(task.process):
            task = task._replace(command=task.command or known.command, cgroup=task.cgroup or known.cgroup)
        self.tasks.pop(task.thread, None)
        self.tasks[task.thread] = self.processes[task.process] = task

    def _read_snapshot(self, snapshot: list[dict[str, Any]], at: float) -> None:
        calls = [_in_flight(call) for call in snapshot]
        query = self._query
        if not query.since <= at <= query.until + _SNAPSHOT_DELAY_SECONDS:
            return
        # A stuck call matters whatever its family, so only calls that the user named narrow the
        # list.
        self._in_flight = [
            call
            for call in calls
            if query.wants_file(call.filename or "") and (not query.calls or query.wants_call(call.call))
        ]
        for call in self._in_flight:
            self._add_sighting(call, at)

    def _add_sighting(self, call: InFlight, at: float) -> None:
        key = call.call, call.filename, call.wait, call.holder
        sighting = Sighting(call, at - call.seconds, 1)
        if before := self._sightings.get(key):
            longest = max(before, sighting, key=lambda each: each.call.seconds)
            sighting = longest._replace(snapshots=before.snapshots + 1)
        self._sightings[key] = sighting
        if len(self._sightings) > _MAX_SIGHTINGS:
            by_length = sorted(self._sightings.items(), key=lambda item: item[1].call.seconds)
            self._sightings = dict(by_length[_MAX_SIGHTINGS // 2 :])

    def _add_quota(self, quota: CpuQuota, second: float) -> None:
        if not self._query.since <= second < self._query.until:
            return
        if before := self._quotas.get(quota.cgroup):
            quota = quota._replace(
                periods=before.periods + quota.periods,
                throttled_periods=before.throttled_periods + quota.throttled_periods,
            )
        self._quotas[quota.cgroup] = quota

    def _add_time(self, time: ThreadTime) -> None:
        if not self._query.since <= (time.interval or 0) < self._query.until:
            return
        if not self._keeps_intervals:
            time = time._replace(interval=None)
        key = time.process, time.thread, time.interval
        before = self._times.get(key)
        self._times[key] = before.plus(time) if before else time


def _in_flight(call: dict[str, Any]) -> InFlight:
    holder = call.get("holder")
    return InFlight(
        int(call["process"]),
        int(call["thread"]),
        str(call["call"]),
        _text(call["filename"]),
        _seconds(call["seconds"]),
        None if holder is None else int(holder),
        _text(call.get("wait")),
        bool(call.get("before_capture")),
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _seconds(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return max(0.0, float(value))
