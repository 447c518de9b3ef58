"""A pivot as records for JSON and CSV, and as a table for a terminal."""

from collections.abc import Iterator
from typing import TextIO

from ioprofile.aggregate.pivot import Pivot, Totals, View
from ioprofile.report.classic import label
from ioprofile.report.tables import NOTHING, Column, write_table
from ioprofile.report.text import human_bytes, human_seconds

_FIELDS = ("call", "count", "bytes", "seconds", "errors")


def record_columns(view: View) -> tuple[str, ...]:
    return _FIELDS if view.group_by == "all" else (view.group_by, *_FIELDS)


def records(pivot: Pivot) -> Iterator[dict[str, object]]:
    """One for each group and call, whatever the cell and the aggregate are."""
    group_by = pivot.view.group_by
    for group in pivot.groups:
        key = {} if group_by == "all" else {group_by: group.key}
        for call in pivot.calls:
            if totals := group.by_call.get(call):
                # No collector is finer than a nanosecond: further digits are the noise of adding floats.
                seconds = None if totals.seconds is None else round(totals.seconds, 9)
                yield key | dict(zip(_FIELDS, (call, totals.count, totals.bytes, seconds, totals.errors), strict=True))


def write_terminal(stream: TextIO, pivot: Pivot) -> None:
    """The classic layout, with units."""
    view = pivot.view
    total = Column("total" if view.aggregate == "sum" else view.aggregate, numeric=True)
    if view.group_by == "all":
        columns = [total, Column("call")]
        rows = []
        for group in pivot.groups:
            calls = sorted(group.by_call.items(), key=lambda item: -(view.value(item[1]) or 0))
            rows += [[_with_unit(view, totals), call] for call, totals in [("TOTAL", group.total), *calls]]
    else:
        columns = [total, *(Column(call, numeric=True) for call in pivot.calls), Column(view.group_by)]
        rows = [
            [
                *(_with_unit(view, totals) for totals in (group.total, *map(group.by_call.get, pivot.calls))),
                label(group.key),
            ]
            for group in pivot.groups
        ]
    write_table(stream, columns, rows)


def _with_unit(view: View, totals: Totals | None) -> str:
    if totals is None:
        return NOTHING
    value = view.value(totals)
    if value is None:
        return "?"
    if view.cell == "count":
        return f"{value:,.0f}"
    return human_seconds(value) if view.cell == "times" else human_bytes(value)
