"""Join the tables of the pods, hosts or ranks in one log, keeping their processes apart."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ioprofile.aggregate.columns import changed_rows
from ioprofile.aggregate.merge import merge
from ioprofile.aggregate.table import CallsTable, Event, Query, Row, changed_batches
from ioprofile.clock import DAY

_PID_STEP = 10_000_000  # Every real PID is below this.
_MAX_NAMED = 3


class Pids:
    """Keeps the PIDs of several sources apart, since two containers may both have a PID 7.

    The first source to show a PID keeps it, and later sources get a new number.
    """

    def __init__(self) -> None:
        self._owners: dict[int, int] = {}
        # This is the source's index and the PID of the first process that was renumbered.
        self.first_change: tuple[int, int] | None = None

    def of(self, place: int, pid: int) -> int:
        if not pid or self._owners.setdefault(pid, place) == place:
            return pid
        self.first_change = self.first_change or (place, pid)
        return _renumbered(place, pid)

    def of_known(self, place: int, pid: int | None) -> int | None:
        return None if pid is None else self.of(place, pid)

    def query_for(self, place: int, query: Query) -> Query:
        """The query for one source, whose single calls get the same numbers as its rows."""
        on_events = query.on_events
        if not on_events:
            return query

        def renumber(events: list[Event]) -> None:
            on_events(
                [
                    each._replace(process=self.of_known(place, each.process), thread=self.of_known(place, each.thread))
                    for each in events
                ]
            )

        return replace(query, on_events=renumber)

    def renumber(self, place: int, table: CallsTable) -> None:
        renumber = partial(self.of_known, place)

        def renumbered(rows: Sequence[Row]) -> Sequence[Row]:
            return changed_rows(rows, ("process", "thread"), lambda *pids: tuple(map(renumber, pids)))

        table.rows = renumbered(table.rows)
        table.also = {detail: renumbered(rows) for detail, rows in table.also.items()}
        table.spooled = changed_batches(table.spooled, renumbered)
        # The first source to show a PID keeps it, so the spooled batches are read now to claim
        # theirs.
        for batch in table.spooled:
            batch()
        table.in_flight = [
            call._replace(process=self.of(place, call.process), thread=self.of(place, call.thread))
            for call in table.in_flight
        ]
        table.tasks = {
            self.of(place, thread): task._replace(process=self.of(place, task.process), thread=self.of(place, thread))
            for thread, task in table.tasks.items()
        }


def _renumbered(place: int, pid: int) -> int:
    return (place + 1) * _PID_STEP + pid


def joined(label: str, tables: dict[str, CallsTable], pids: Pids) -> CallsTable:
    sources, parts = list(tables), list(tables.values())
    for place, table in enumerate(parts):
        pids.renumber(place, table)
    # The sources ran at the same time, so times of day place them as well as dates do.
    clocks = [table.clock for table in parts if table.clock is not None]
    is_dated = all(table.started is not None for table in parts)
    if not is_dated:
        has_one_day = len(clocks) == len(parts) and max(clocks) - min(clocks) < DAY / 2
        for table in parts:
            table.started = table.clock if has_one_day else 0.0
    merged = merge(parts)
    if not is_dated:
        merged.clock, merged.started = merged.clock or None, None
    names = ", ".join(sources[:_MAX_NAMED])
    if len(sources) > _MAX_NAMED:
        names += f" and {len(sources) - _MAX_NAMED:,} more"
    note = f"{label} has the lines of {len(sources):,} sources ({names}), which were read apart and added up"
    if pids.first_change:
        place, pid = pids.first_change
        note += f"; they share PIDs, so {pid} of {sources[place]} shows as {_renumbered(place, pid)}"
    merged.coverage.notes.append(f"{note}: for one alone, keep only its lines")
    return merged
