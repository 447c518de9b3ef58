"""--format and -o, for every command."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TextIO

from ioprofile.errors import UsageError
from ioprofile.files import atomic_write, check_writable, same_file

FORMATS = ("table", "json", "csv")


def add_arguments(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    parser.add_argument("--format", choices=formats, default=formats[0], help=f"the output (default: {formats[0]})")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report to FILE, whole or not at all")


def check(args: argparse.Namespace, keep: Iterable[str | None] = ()) -> None:
    """Before the work: refuse an -o that cannot be written, or that would replace one of the files to `keep`."""
    if args.output in (None, "-"):
        return
    for path in keep:
        if path and path != "-" and same_file(args.output, path):
            raise UsageError(f"-o would replace {path}, which this command reads or saves: choose another name")
    check_writable(args.output)


@contextmanager
def destination(args: argparse.Namespace, default_stream: TextIO) -> Iterator[TextIO]:
    """Where the report goes. `-o -` is standard output."""
    if args.output is None:
        yield default_stream
        default_stream.flush()
    else:
        with atomic_write("/proc/self/fd/1" if args.output == "-" else args.output) as stream:
            yield stream


def write(
    args: argparse.Namespace,
    default_stream: TextIO,
    *,
    kind: str,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    write_table: Callable[[TextIO], None],
    beside: Mapping[str, object] | None = None,
) -> None:
    """Write a result as --format asks: `rows` and `beside` for JSON, `columns` of `rows` for CSV, or the table."""
    with destination(args, default_stream) as stream:
        if args.format == "table":
            write_table(stream)
            return
        from ioprofile.report.records import write_csv, write_json

        if args.format == "json":
            write_json(stream, kind, rows, **(beside or {}))
        else:
            write_csv(stream, columns, rows)
