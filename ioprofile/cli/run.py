"""ioprofile run: launch a command and profile it."""

import argparse
import contextlib
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator

from ioprofile.cli import live, table_options
from ioprofile.cli.console import Parser
from ioprofile.collectors.choose import choose
from ioprofile.collectors.launch import Launch
from ioprofile.errors import UsageError


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="ioprofile run",
        usage="%(prog)s [OPTIONS] -- CMD...",
        description="Launch a command and profile it and its descendants. "
        "The report goes to standard error or -o, and the exit status is the command's.",
    )
    table_options.add_arguments(parser)
    live.add_arguments(parser, attach=False)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD", help="the command and its arguments")
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise UsageError("no command to run: use `ioprofile run [OPTIONS] -- CMD...`")
    report = table_options.Report(args)
    collector = choose(args.collector)
    launch = Launch(command)

    def pass_on(number: int) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            launch.send_signal(number)

    @contextlib.contextmanager
    def release() -> Iterator[Callable[[float], None]]:
        launch.release()
        yield lambda elapsed: None  # the terminal is the command's: no progress

    with live.catching(live.ENDING_SIGNALS, also=pass_on) as caught:
        try:
            table = live.record(
                collector, launch.process, args, report.query, seconds=math.inf, caught=caught, while_attached=release()
            )
            report.show(table, sys.stderr)
        finally:
            status = launch.wait()
    return status


def _is_in_foreground() -> bool:
    """If so, the terminal has already sent its Ctrl-C to the command as well."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
