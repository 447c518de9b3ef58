"""`ioprofile [OPTIONS] [FILE...]`: attach to a process, or read saved captures."""

import argparse
import sys

from ioprofile import __version__
from ioprofile.cli import live, selection, table_options
from ioprofile.cli.console import Parser, note
from ioprofile.cli.main import COMMANDS
from ioprofile.errors import UsageError


def build_parser() -> Parser:
    parser = Parser(
        prog="ioprofile",
        usage="%(prog)s [OPTIONS] [FILE...]",
        description="Show which files a process spends its I/O on. "
        "Attaches to a running process, or reads the captures and strace logs that are given.",
        epilog=f"Commands, each with its own --help: {', '.join(COMMANDS)}.",
    )
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="a capture or strace log, plain or compressed; - is standard input"
    )
    table_options.add_arguments(parser)
    live.add_arguments(parser, attach=True)
    parser.add_argument(
        "--version", action="version", version=f"ioprofile {__version__}", help="show the version and exit"
    )
    return parser


def main(argv: list[str]) -> int:
    args = _parse(argv)
    if sys.stdout is None and args.output is None:
        raise UsageError("standard output is closed: use -o FILE")
    report = table_options.Report(args)
    if args.files:
        _note_unused_flags(args)
        table = selection.read(args.files, report.query)
    else:
        table = live.capture(args, report.query, sys.stdout if args.format == "table" else sys.stderr)
    report.show(table, sys.stdout)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    # Before Python 3.12.7, parse_intermixed_args reads flags after "--" too.
    end = argv.index("--") if "--" in argv else len(argv)
    args = build_parser().parse_intermixed_args(argv[:end])
    args.files = [*args.files, *argv[end + 1 :]]
    return args


def _note_unused_flags(args: argparse.Namespace) -> None:
    """pt-ioprofile accepts them beside a file, but -p must not pass for a filter."""
    capture_flags = Parser(add_help=False)
    live.add_arguments(capture_flags, attach=True)
    defaults = vars(capture_flags.parse_args([]))
    unused = [f"--{name.replace('_', '-')}" for name, default in defaults.items() if getattr(args, name) != default]
    if unused:
        note(f"ignoring {', '.join(unused)}, which only a live capture uses: the report covers all that was saved")
