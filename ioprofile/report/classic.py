"""A pivot as the text that scripts written for pt-ioprofile expect."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import chain, islice
from math import isnan
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TextIO

from ioprofile.analysis.pivot import Key, Part, Pivot, Totals, View, shown_part
from ioprofile.text import visible

if TYPE_CHECKING:
    from ioprofile.analysis.group_figures import GroupFigures

_WIDTH = 10
_LINES_AT_ONCE = 4096


def write_classic(stream: TextIO, pivot: Pivot) -> None:
    lines = iter(_by_call(pivot) if pivot.view.group_by == "all" else _by_group(pivot))
    while some := list(islice(lines, _LINES_AT_ONCE)):
        stream.write("\n".join(some) + "\n")


def label(key: Key) -> str:
    """The name of a line. A log without PID prefixes never names its thread."""
    if isinstance(key, tuple):
        return " ".join(map(label, key))
    return "unknown" if key is None else visible(str(key))


def labels(pivot: Pivot, key: Key, with_names: bool = False) -> list[str]:
    """Return a label for each of the view's keys.

    `with_names` puts the name of a thread or process beside its ID.
    """
    return [_label_of_part(pivot, group, with_names, part) for group, part in pivot.view.fields(key).items()]


def label_columns(pivot: Pivot, keys: Sequence[Any], with_names: bool = False) -> list[list[str]]:
    """The `labels` of many lines, as a column for each of the view's keys."""
    groups, columns = pivot.view.keys, []
    for place, group in enumerate(groups):
        parts = keys if len(groups) == 1 else map(itemgetter(place), keys)
        # Files seldom repeat, and a million of them are worth the shorter way.
        spell = visible if group == "filename" else cache(partial(_label_of_part, pivot, group, with_names))
        columns.append(list(map(spell, parts)))
    return columns


def _label_of_part(pivot: Pivot, group: str, with_names: bool, part: Part) -> str:
    name = name_beside(pivot, group, part) if with_names else None
    return label(f"{part} {name}" if name else shown_part(group, part))


def name_beside(pivot: Pivot, group: str, part: Key) -> str | None:
    if not isinstance(part, int) or part not in pivot.tasks:
        return None
    task = pivot.tasks[part]
    return task.label if group == "pid" else task.command


def _by_group(pivot: Pivot) -> Iterable[str]:
    view, nothing = pivot.view, Totals()
    # Names may hold spaces, but never a tab, so tabs stand between several keys.
    header = " ".join([*(title.rjust(_WIDTH) for title in ("total", *pivot.calls)), "\t".join(view.keys)])
    if pivot.figures:
        return chain([header], _lines_of_figures(pivot, pivot.figures))
    lines = []
    for group in pivot.groups:
        cells = (group.total, *(group.by_call.get(call, nothing) for call in pivot.calls))
        name = "\t".join(labels(pivot, group.key))
        lines.append(" ".join([*(_figure(view, totals) for totals in cells), name]))
    return [header, *_largest_first(lines)]


def _lines_of_figures(pivot: Pivot, figures: "GroupFigures") -> Iterable[str]:
    from ioprofile.report.many_cells import Cells, sorted_lines

    spell = partial(_spelled, pivot.view.cell)
    by_column = chain([figures.totals], map(figures.of_call, pivot.calls))
    columns = [Cells.spelled(each[figures.groups], spell) for each in by_column]
    names = map("\t".join, zip(*label_columns(pivot, list(figures.keys(figures.groups))), strict=True))
    return sorted_lines(columns, list(names), _largest_first)


def _by_call(pivot: Pivot) -> list[str]:
    if not pivot.groups:
        return []
    view, (everything,) = pivot.view, pivot.groups
    lines = (f"{_figure(view, totals)} {call}" for call, totals in everything.by_call.items())
    return [f"{_figure(view, everything.total)} TOTAL", *_largest_first(lines)]


def _figure(view: View, totals: Totals) -> str:
    return _spelled(view.cell, view.value(totals))


def _spelled(cell: str, value: float | None) -> str:
    if value is None or isnan(value):
        return "?".rjust(_WIDTH)
    if cell != "times":
        return f"{int(value):{_WIDTH}d}"
    # Averages often fall on half a microsecond. The float noise is dropped first, so that a half
    # always rounds to even.
    microseconds = round(round(value * 1e6, 6))
    return f"{microseconds / 1e6:{_WIDTH}.6f}"


def _largest_first(lines: Iterable[str]) -> list[str]:
    """Sort lines by their first figure as printed, largest first.

    Ties go by the whole line in reverse order, as pt-ioprofile's do in the C locale.
    """

    # Figures are aligned right, so those that fit their column sort as text.
    fitting, wider, unknown = [], [], []
    for line in lines:
        if line[_WIDTH : _WIDTH + 1].strip():
            wider.append(line)
        elif line[_WIDTH - 1] == "?":
            unknown.append(line)
        else:
            fitting.append(line)
    wider.sort(key=lambda line: (float(line.split(None, 1)[0]), line), reverse=True)
    fitting.sort(reverse=True)
    return wider + fitting + sorted(unknown, reverse=True)
