"""A pivot as records for JSON and CSV, and as a table for a terminal."""

from collections.abc import Iterator
from functools import partial
from math import isnan
from typing import TYPE_CHECKING, NamedTuple, TextIO

from ioprofile.analysis.pivot import QUANTILES, Pivot, Totals, View
from ioprofile.report.classic import label_columns, name_beside
from ioprofile.report.histograms import histogram_fields
from ioprofile.report.tables import GAP, NOTHING, Column, terminal_width, write_columns, write_table
from ioprofile.report.waits import WAIT_COLUMNS, wait_cells, waits_field
from ioprofile.text import human_bytes, human_seconds

if TYPE_CHECKING:
    from ioprofile.analysis.group_figures import GroupFigures

_FIELDS = ("call", "count", "bytes", "seconds", "errors", "device_bytes")
_NAME_WIDTH = 32  # longer names may fold
_NAME_FIELDS = {"pid": "thread_name", "process": "process_name"}


def record_columns(view: View) -> tuple[str, ...]:
    fields = (*_FIELDS, "value") if view.aggregate in QUANTILES else _FIELDS
    return *view.keys, *fields, *(WAIT_COLUMNS if view.waits else ())


def records(pivot: Pivot, flat: bool = False) -> Iterator[dict[str, object]]:
    """Yield a record for each group and call, whatever the cell and the aggregate are.

    With `flat`, each wait has a key of its own, for CSV.
    """
    for group in pivot.groups:
        key: dict[str, object] = {}
        for name, part in pivot.view.record(group.key).items():
            key[name] = part
            if name in _NAME_FIELDS:
                key[_NAME_FIELDS[name]] = name_beside(pivot, name, part)
        for call in pivot.calls:
            if totals := group.by_call.get(call):
                # No collector is finer than a nanosecond, so further digits are float noise.
                seconds = None if totals.seconds is None else round(totals.seconds, 9)
                count, moved, errors = map(totals.known, (totals.count, totals.bytes, totals.errors))
                figures = call, count, moved, seconds, errors, totals.device_bytes
                record = key | dict(zip(_FIELDS, figures, strict=True))
                if pivot.view.aggregate in QUANTILES:
                    value = pivot.view.value(totals)
                    record["value"] = value and round(value, 9)
                errnos = dict(sorted((totals.errnos or {}).items()))
                record["errnos"] = errnos
                if totals.samples is not None:
                    record |= {"errnos": None, "samples": totals.samples}
                if pivot.view.waits:
                    record |= wait_cells(totals.waits) if flat else {"waits": waits_field(totals.waits)}
                if pivot.view.histograms:
                    record |= histogram_fields(totals)
                yield record


def write_terminal(stream: TextIO, pivot: Pivot) -> None:
    """The classic layout, with units."""
    if pivot.view.group_by == "all":
        _by_call(stream, pivot)
    else:
        _by_group(stream, pivot)


def _by_call(stream: TextIO, pivot: Pivot) -> None:
    view, rows = pivot.view, []
    for group in pivot.groups:
        calls = sorted(group.by_call.items(), key=lambda item: -(view.value(item[1]) or 0))
        rows += [[_with_unit(view, totals), call] for call, totals in [("TOTAL", group.total), *calls]]
    write_table(stream, [Column(view.aggregate, numeric=True), Column("call")], rows)
    for group in pivot.groups:
        if group.total.cache_share is not None:
            stream.write(f"{_cached(group.total)} of the bytes read came from the page cache.\n")


class _Columns(NamedTuple):
    """A table's text, a column at a time."""

    figures: dict[str, list[str]]  # The keys are the titles.
    names: list[list[str]]  # There is a column for each of the view's keys.
    largest: dict[str, float]  # This is the largest figure of each call.


def _columns_of_groups(pivot: Pivot) -> _Columns:
    view, groups = pivot.view, list(pivot.groups)
    figures = {"total": [_with_unit(view, group.total) for group in groups]}
    figures |= {call: [_with_unit(view, group.by_call.get(call)) for group in groups] for call in pivot.calls}
    if any(group.total.cache_share is not None for group in groups):
        figures["cached"] = [_cached(group.total) for group in groups]
    largest = {
        call: max(view.value(group.by_call[call]) or 0 for group in groups if call in group.by_call)
        for call in pivot.calls
    }
    return _Columns(figures, label_columns(pivot, [group.key for group in groups], with_names=True), largest)


def _columns_of_figures(pivot: Pivot, of_groups: "GroupFigures") -> _Columns:
    import numpy as np

    from ioprofile.report.many_cells import Cells

    spell, groups = partial(_spelled, pivot.view.cell), of_groups.largest_first
    figures = {"total": Cells.spelled(of_groups.totals[groups], spell).at()}
    largest = {}
    for call in pivot.calls:
        values = of_groups.of_call(call)[groups]
        figures[call] = Cells.spelled(values, spell).only(of_groups.has_call(call)[groups]).at()
        largest[call] = float(np.nan_to_num(values).max())
    if cached := of_groups.cache_shares():
        shares, has_read = cached
        figures["cached"] = Cells.spelled(shares[groups], _share).only(has_read[groups]).at()
    return _Columns(figures, label_columns(pivot, list(of_groups.keys(groups)), with_names=True), largest)


def _by_group(stream: TextIO, pivot: Pivot) -> None:
    keys = pivot.view.keys
    figures, names, largest = _columns_of_figures(pivot, pivot.figures) if pivot.figures else _columns_of_groups(pivot)

    # Lines that wrap cannot be read, so the smallest calls' columns are dropped until they fit.
    name_widths = [min(max(map(len, [key, *cells])), _NAME_WIDTH) for key, cells in zip(keys, names, strict=True)]
    room = terminal_width(stream) - sum(name_widths) - GAP * (len(name_widths) - 1)
    widths = {title: GAP + max(map(len, [title, *cells])) for title, cells in figures.items()}
    for call in sorted(pivot.calls, key=largest.__getitem__):
        if sum(widths[title] for title in figures) > room:
            del figures[call]
    columns = [*(Column(title, numeric=True) for title in figures), *map(Column, keys)]
    write_columns(stream, columns, [*figures.values(), *names])
    if hidden := [call for call in pivot.calls if call not in figures]:
        stream.write(f"Also in the total: {', '.join(hidden)}. Widen the terminal, or pipe, to see them.\n")


def _cached(totals: Totals) -> str:
    return _share(totals.cache_share) if totals.bytes_read else NOTHING


def _share(share: float | None) -> str:
    if share is None or isnan(share):
        return "?"
    # The share is rounded down, so that 100% means that no read waited for the device.
    return f"{int(share * 100)}%"


def _with_unit(view: View, totals: Totals | None) -> str:
    if totals is None:
        return NOTHING
    return _spelled(view.cell, view.value(totals))


def _spelled(cell: str, value: float | None) -> str:
    if value is None or isnan(value):
        return "?"
    if cell == "count":
        return f"{value:,.0f}"
    return human_seconds(value) if cell == "times" else human_bytes(value)
