"""The flags that shape the profile table, and the report that they ask for."""

import argparse
from dataclasses import asdict, replace
from typing import TextIO

from ioprofile.aggregate.pivot import AGGREGATES, CELLS, GROUPS, View, pivot, require_answer
from ioprofile.aggregate.table import CallsTable, Query
from ioprofile.cli import output
from ioprofile.cli.console import note
from ioprofile.report.classic import write_classic
from ioprofile.report.coverage import NO_TIMES, coverage_notes, why_empty
from ioprofile.report.profile import record_columns, records, write_terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-a",
        "--aggregate",
        choices=AGGREGATES,
        default=View.aggregate,
        help="how a cell combines its calls (default: sum)",
    )
    # No default here: a log without times falls back to counts, unless times were asked for.
    parser.add_argument(
        "-c", "--cell", choices=CELLS, help="what a cell holds: seconds, calls or bytes moved (default: times)"
    )
    parser.add_argument(
        "-g",
        "--group-by",
        choices=GROUPS,
        default=View.group_by,
        help="what a line stands for; pid is the thread (default: filename)",
    )
    parser.add_argument(
        "--all-fds", action="store_true", help="also count sockets, pipes, terminals and unknown descriptors"
    )
    output.add_arguments(parser)


def query_from(args: argparse.Namespace) -> Query:
    """What to keep while reading. Comes before the capture, so it also refuses an -o that would lose the result."""
    output.check(args, keep=[*getattr(args, "files", ()), getattr(args, "save_samples", None)])
    return Query(detail=_view(args).detail, all_fds=args.all_fds)


def show(table: CallsTable, args: argparse.Namespace, default_stream: TextIO) -> None:
    """Write the report, then say on standard error what it leaves out."""
    view, notes = _view(args), coverage_notes(table.coverage)
    if not table.rows:
        notes.insert(0, why_empty(args.all_fds))
    elif not table.coverage.has_times and view.cell == "times":
        if args.format == "table" and args.cell:
            require_answer(table, view)
        view = replace(view, cell="count")
        consequence = "the table shows counts" if args.format == "table" else "seconds are unknown"
        notes.insert(0, NO_TIMES.format(consequence=consequence))
    result = pivot(table, view)
    output.write(
        args,
        default_stream,
        kind="profile",
        columns=record_columns(view),
        rows=records(result),
        write_table=lambda stream: (write_terminal if stream.isatty() else write_classic)(stream, result),
        beside={"coverage": asdict(table.coverage)},
    )
    for sentence in notes:
        note(sentence)


def _view(args: argparse.Namespace) -> View:
    return View(group_by=args.group_by, cell=args.cell or View.cell, aggregate=args.aggregate)
