"""Join the tables of several captures."""

from collections.abc import Sequence
from functools import partial

from ioprofile.aggregate.columns import changed_rows, joined_rows
from ioprofile.aggregate.table import CallsTable, Coverage, Detail, Row, Sighting, ThreadTime, changed_batches


def merge(tables: list[CallsTable]) -> CallsTable:
    """Join the tables. If all have dates they keep their times, or else they follow one another."""
    if len(tables) == 1:
        return tables[0]
    dates = [table.started for table in tables if table.started is not None]
    started = min(dates) if len(dates) == len(tables) else None
    rows: list[Sequence[Row]] = []
    also: dict[Detail, list[Sequence[Row]]] = {detail: [] for detail in tables[0].also}
    times: list[ThreadTime] = []
    sightings: list[Sighting] = []
    spooled = []
    spans, end = [], 0.0
    for table in tables:
        offset = end
        if started is not None and table.started is not None:
            offset = table.started - started
        end = offset + (table.coverage.duration_seconds or 0)
        spans.append((offset, end))
        rows.append(_later(table.rows, offset))
        spooled += changed_batches(table.spooled, partial(_later, seconds=offset))
        times += [each._replace(interval=_plus(each.interval, offset)) for each in table.times]
        sightings += [each._replace(start=each.start + offset) for each in table.sightings]
        for detail, more in table.also.items():
            also[detail].append(_later(more, offset))
    parts = [table.coverage for table in tables]
    timed = all(table.coverage.duration_seconds is not None or not table.rows for table in tables)
    coverage = Coverage(
        "+".join(dict.fromkeys(part.collector for part in parts)),
        duration_seconds=(_time_covered(spans) or None) if timed else None,
        has_times=all(part.has_times for part in parts),
        partial=any(part.partial for part in parts),
        lines_not_understood=sum(part.lines_not_understood for part in parts),
        calls_without_file=sum(part.calls_without_file for part in parts),
        calls_unfinished=sum(part.calls_unfinished for part in parts),
        events_lost=sum(part.events_lost for part in parts),
        hooks_skipped=sum(part.hooks_skipped for part in parts),
        calls_half_seen=sum(part.calls_half_seen for part in parts),
        has_events=all(part.has_events for part in parts),
        has_stacks=all(part.has_stacks for part in parts),
        has_histograms=all(part.has_histograms for part in parts),
        unseen=list(dict.fromkeys(name for part in parts for name in part.unseen)),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        has_waits=all(part.has_waits for part in parts),
        left_out=_total_left_out(parts),
    )
    if any(part.is_sampled for part in parts):
        coverage.samples = sum(part.samples or 0 for part in parts)
    folds = {detail: joined_rows(parts) for detail, parts in also.items()}
    merged = CallsTable(joined_rows(rows), coverage, started, folds, _all_mounts(tables), _total_accounted(tables))
    merged.times, merged.spooled = times, spooled
    _join_devices(merged, tables, [begin for begin, _ in spans])
    merged.clock = started
    in_range = [begin + table.since for table, (begin, end) in zip(tables, spans, strict=True) if end > begin]
    merged.since = min(in_range, default=0)
    if started is not None:
        merged.whole_seconds = max(
            date - started + (table.whole_seconds or 0) for date, table in zip(dates, tables, strict=True)
        )
    merged.sightings = sightings
    for table in tables:
        merged.tasks |= table.tasks
        merged.in_flight += table.in_flight
        merged.cpu_quotas += table.cpu_quotas
        merged.stopped += table.stopped
        merged.unplaced_seconds += table.unplaced_seconds
    return merged


def _join_devices(merged: CallsTable, tables: list[CallsTable], offsets: list[float]) -> None:
    parts = [(table.device, offset) for table, offset in zip(tables, offsets, strict=True) if table.device]
    if not parts:
        return
    from ioprofile.aggregate.device.table import joined

    merged.device = joined(parts)
    merged.device.is_alone = all(table.is_of_devices for table in tables)
    if not merged.is_of_devices and any(table.is_of_devices for table in tables):
        merged.coverage.notes.append(
            "some of these captures are of devices and some of calls, and a report shows one kind: read each by itself"
        )


def _total_left_out(parts: list[Coverage]) -> dict[str, float]:
    total: dict[str, float] = {}
    for part in parts:
        for call, seconds in part.left_out.items():
            total[call] = total.get(call, 0) + seconds
    return total


def _all_mounts(tables: list[CallsTable]) -> list[str] | None:
    """The mounts are known only if every capture lists its own."""
    mounts: set[str] = set()
    for table in tables:
        if not table.mounts:
            return None
        mounts.update(table.mounts)
    return sorted(mounts)


def _total_accounted(tables: list[CallsTable]) -> dict[str, int] | None:
    """The counters of /proc/PID/io are known only if every capture has them."""
    total: dict[str, int] = {}
    for table in tables:
        if not table.accounted:
            return None
        for counter, amount in table.accounted.items():
            total[counter] = total.get(counter, 0) + amount
    return total


def _later(rows: Sequence[Row], seconds: float) -> Sequence[Row]:
    return changed_rows(rows, ["interval"], lambda interval: (_plus(interval, seconds),))


def _plus(interval: float | None, seconds: float) -> float | None:
    return None if interval is None else interval + seconds


def _time_covered(spans: list[tuple[float, float]]) -> float:
    covered = reached = 0.0
    for start, end in sorted(spans):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered
