"""The whole report as one page."""

import math
from datetime import datetime
from functools import lru_cache
from typing import TextIO

from ioprofile.aggregate.coverage import coverage_notes, no_times_note, why_empty
from ioprofile.aggregate.table import SIZES_FOLD, STACKS_FOLD, TIMELINE_FOLD, CallsTable, Query
from ioprofile.analysis.findings.find import Explanation
from ioprofile.analysis.pivot import Totals, View, pivot
from ioprofile.analysis.roles import Roles
from ioprofile.report import time_bars
from ioprofile.report.findings import unexplained_sentences, verdict
from ioprofile.report.flame import flame_frames
from ioprofile.report.ledger import ESTIMATE_NOTE, IN_FLIGHT_TITLES, in_flight_cells
from ioprofile.report.page import write_page
from ioprofile.report.size_charts import size_charts
from ioprofile.report.timeline import Timeline
from ioprofile.text import visible


def write_html(
    stream: TextIO, table: CallsTable, explanation: Explanation, roles: Roles, title: str, query: Query | None = None
) -> None:
    """`table` must have been read with latencies, and with the folds for sizes, the timeline and
    stacks.

    `query` is what it was read with, where that had filters.
    """
    coverage, query = table.coverage, query or Query()
    total = Totals()
    for row in table.rows:
        total.add(row)
    by_file = pivot(table, View()).groups
    role_of = lru_cache(1 << 16)(roles.role_of)
    by_time = coverage.has_times and bool(total.seconds)
    stacks = table.also[STACKS_FOLD] if coverage.has_stacks else []
    notes = coverage_notes(coverage)
    if table.rows and not coverage.has_times:
        notes.append(no_times_note("times and latencies are unknown"))
    if query.is_filtered:
        notes.append(_filters(query))
    write_page(
        stream,
        "report",
        title,
        ("files.js", "flame.js"),
        coverage=coverage,
        started=_date(table.started),
        notes=notes,
        empty=None if table.rows else _why_empty(table),
        explanation=explanation,
        verdict=verdict(explanation),
        unexplained=unexplained_sentences(explanation, coverage.duration_seconds),
        in_flight_titles=IN_FLIGHT_TITLES,
        in_flight=in_flight_cells(table),
        ledger=time_bars.ledger_bars(explanation.ledger),
        estimate_note=ESTIMATE_NOTE,
        waits=time_bars.wait_bars(table),
        processes=time_bars.process_lines(table, explanation.ledger),
        total=total,
        p99=total.quantile("times", 0.99),
        file_count=len(by_file),
        files=(_file(str(group.key), role_of(str(group.key)), group.total) for group in by_file),
        timeline=Timeline(table.also[TIMELINE_FOLD], coverage.duration_seconds, table.since, table.clock),
        sizes=size_charts(table.also[SIZES_FOLD], role_of),
        by_time=by_time,
        frames=flame_frames(stacks, by_time) if any(row.stack for row in stacks) else [],
    )


def _why_empty(table: CallsTable) -> str:
    if table.coverage.is_sampled:
        return "no sample found a thread blocked on a file, so there are no tables or charts of calls"
    if table.in_flight:
        return "no call on a file returned during the capture, so there are no tables or charts of calls"
    return why_empty(all_fds=False)


def _file(name: str, role: str, totals: Totals) -> tuple[object, ...]:
    """Return the cells of a file, in the order of web/files.js.

    None means unknown, and False means not applicable.
    """
    seconds, p99, cached = (
        None if figure is None else round(figure, 9)
        for figure in (totals.seconds, totals.quantile("times", 0.99), totals.cache_share)
    )
    errnos = ", ".join(f"{errno} {count:,}" for errno, count in sorted((totals.errnos or {}).items()))
    count, moved, read, errors = map(totals.known, (totals.count, totals.bytes, totals.bytes_read, totals.errors))
    figures = count, moved, seconds, p99, False if read == 0 else cached, errors
    return visible(name), visible(role), *figures, errnos


def _filters(query: Query) -> str:
    kept = []
    if query.paths:
        kept.append(f"paths {', '.join(query.paths)}")
    if query.names_calls:
        kept.append(f"calls {', '.join(query.calls)}")
    if query.has_range:
        end = f"{query.until:g} s" if math.isfinite(query.until) else "the end"
        if query.until_clock:
            end = query.until_clock.text
        begin = query.since_clock.text if query.since_clock else f"{query.since:g} s"
        kept.append(f"from {begin} to {end}")
    return f"the page covers only what passed the filters: {'; '.join(kept)}"


def _date(started: float | None) -> str | None:
    try:
        return f"{datetime.fromtimestamp(started).astimezone():%Y-%m-%d %H:%M:%S %Z}" if started else None
    except (OverflowError, ValueError, OSError):
        return None
