"""What calls waited for, as fields for JSON and CSV and as a table."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from ioprofile.aggregate.table import WAITS
from ioprofile.analysis.pivot import Key, Pivot, Totals
from ioprofile.report.classic import label_columns
from ioprofile.report.tables import NOTHING, Column, write_columns
from ioprofile.text import human_seconds, visible

WAIT_COLUMNS = tuple(f"waits_{wait}" for wait in WAITS)
_UNKNOWN_WAITS: Sequence[float | None] = [None] * len(WAITS)


def waits_field(waits: Sequence[float] | None) -> dict[str, float] | None:
    if waits is None:
        return None
    return {wait: round(seconds, 9) for wait, seconds in zip(WAITS, waits, strict=True)}


def wait_cells(waits: Sequence[float] | None, prefix: str = "") -> dict[str, float | None]:
    """The same figures for a flat table, under WAIT_COLUMNS."""
    field = waits_field(waits) or {}
    return {prefix + column: field.get(wait) for column, wait in zip(WAIT_COLUMNS, WAITS, strict=True)}


def write_waits(stream: TextIO, pivot: Pivot) -> None:
    """Write a line for each group, or for each call under `-g all`.

    On a terminal, waits that never occurred are left out.
    """
    is_terminal = stream.isatty()
    keys: list[Any] = []
    seconds: list[float] = []
    # There may be a million lines, so they are kept as columns in which equal texts are one object.
    cells: dict[str, list[str]] = {title: [] for title in ("total", *WAITS)}
    shown = {"total"} if is_terminal else set(cells)
    for key, totals in _lines(pivot):
        keys.append(key)
        seconds.append(totals.seconds or 0)
        figures = [totals.seconds, *(totals.waits or _UNKNOWN_WAITS)]
        for (title, column), figure in zip(cells.items(), figures, strict=True):
            column.append(sys.intern(_figure(figure, is_terminal)))
            if figure:
                shown.add(title)
    if not keys:
        return
    names = label_columns(pivot, keys, with_names=is_terminal) if pivot.view.keys else [list(map(visible, keys))]
    titles = [title for title in cells if title in shown]
    texts = [*(cells[title] for title in titles), *names]
    order = sorted(range(len(keys)), key=seconds.__getitem__, reverse=True)
    for column in texts:
        column[:] = map(column.__getitem__, order)
    columns = [*(Column(title, numeric=True) for title in titles), *map(Column, pivot.view.keys or ["call"])]
    stream.write("\nWhat the calls waited for\n")
    write_columns(stream, columns, texts)


def _lines(pivot: Pivot) -> Iterator[tuple[Key, Totals]]:
    for group in pivot.groups:
        if pivot.view.keys:
            yield group.key, group.total
        else:
            yield from [("TOTAL", group.total), *group.by_call.items()]


def _figure(seconds: float | None, with_unit: bool) -> str:
    if seconds is None:
        return "?"
    if not with_unit:
        return f"{seconds:.6f}"
    return human_seconds(seconds) if seconds else NOTHING
