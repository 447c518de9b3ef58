"""The profile table: the pivot of a capture for a view, and the notes that go with it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ioprofile.aggregate.columns import values_of
from ioprofile.aggregate.coverage import no_times_note, table_notes
from ioprofile.aggregate.table import CallsTable, Query
from ioprofile.analysis.pivot import QUANTILES, Pivot, View, pivot, require_answer, require_detail
from ioprofile.notes import Notes

if TYPE_CHECKING:
    from ioprofile.aggregate.slowest import SlowestCalls

# How many single calls each output format lists. CSV has no place for them.
MAX_EVENTS = {"table": 20, "json": 50_000}


def profile(
    table: CallsTable,
    query: Query,
    view: View,
    *,
    slowest: "SlowestCalls | None",
    as_text: bool,
    cell_was_chosen: bool,
    notes: Notes,
) -> Pivot:
    """Pivot a table that was read with `query`.

    A log without call times gives counts instead, unless the question needs times. Text shows one
    measure, so choosing times for it is such a question. JSON and CSV hold every measure, and leave
    the seconds unknown.
    """
    require_detail(table, view)
    if table.rows and view.cell == "times" and not table.coverage.has_times:
        if (as_text and cell_was_chosen) or view.aggregate in QUANTILES:
            require_answer(table, view)
        view = replace(view, cell="count")
        notes.append(no_times_note("the table shows counts" if as_text else "seconds are unknown"))
    notes.extend(table_notes(table, query))
    note_unnamed(table, view, notes)

    result = pivot(table, view)
    if result.omitted:
        all_groups = result.omitted + len(result.groups)
        notes.append(f"--top left out {result.omitted:,} of {all_groups:,} groups")
    if slowest:
        slowest.require_answer(table.coverage)
        _note_unlisted_calls(slowest, as_text, notes)
    return result


def note_unnamed(table: CallsTable, view: View, notes: Notes) -> None:
    """Note why some lines of a view by command or by object have no name."""
    if "command" in view.keys and None in values_of(table.rows, "command"):
        notes.append("the capture does not name some processes, so their command is unknown: -g process has their IDs")
    if "object" in view.keys and view.objects:
        view.objects.note_unmapped(set(values_of(table.rows, "filename")), notes)


def _note_unlisted_calls(slowest: "SlowestCalls", as_text: bool, notes: Notes) -> None:
    if slowest.least_seconds and not slowest.count:
        notes.append(f"no call took {slowest.least_seconds:g} s or longer")
    if slowest.omitted:
        remedy = "--format json lists more" if as_text else "raise --slower-than"
        listed = slowest.count - slowest.omitted
        notes.append(
            f"only the slowest {listed:,} of {slowest.count:,} calls are listed: {remedy}; a -k file keeps all"
        )
