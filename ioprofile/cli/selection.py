"""The flags that choose which calls a report is about, and the reading of saved captures."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ioprofile.aggregate.reader import read_captures
from ioprofile.aggregate.table import CallsTable, Detail, Event, Query
from ioprofile.cli.console import progress
from ioprofile.errors import UsageError
from ioprofile.syscalls import CALLS, FAMILIES

if TYPE_CHECKING:
    from ioprofile.aggregate.roles import Roles

_SECONDS_IN = {"m": 60, "min": 60, "h": 3600, "d": 86400}
_EXPONENTS = {"ns": "e-9", "us": "e-6", "µs": "e-6", "ms": "e-3"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("choosing calls").add_argument
    add("--all-fds", action="store_true", help="also count sockets, pipes, terminals and unknown descriptors")
    add("--path", action="append", metavar="GLOB", help="only files that match, such as '*.ibd'; may repeat")
    add("--call", action="extend", type=_calls, metavar="NAMES", help="only these calls or families: pread64,sync")
    add("--since", type=duration, default=0.0, metavar="DURATION", help="only from this far into the capture")
    add("--until", type=duration, default=math.inf, metavar="DURATION", help="only up to this far into it")
    add("--roles", metavar="FILE", help="rules that name what files are for, before the built-in ones")


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+) *(ns|us|µs|ms|s|m|min|h|d|)", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 500us, 10ms, 1s or 5m")
    return float(found[1] + _EXPONENTS.get(found[2], "")) * _SECONDS_IN.get(found[2], 1)


def positive(text: str) -> int:
    if not re.fullmatch(r"\s*0*[1-9][0-9]{0,9}\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _calls(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in FAMILIES and not (name in CALLS and CALLS[name].family):
            raise argparse.ArgumentTypeError(f"{name!r} is no call of the table, and none of {', '.join(FAMILIES)}")
    return names


def query_from(
    args: argparse.Namespace,
    detail: Detail = Detail.NONE,
    also: tuple[Detail, ...] = (),
    on_events: Callable[[list[Event]], None] | None = None,
) -> Query:
    if args.since >= args.until:
        raise UsageError("--since must be before --until")
    paths = tuple(f"{glob}*" if glob.endswith("/") else glob for glob in args.path or ())
    return Query(detail, args.all_fds, on_events, also, paths, tuple(args.call or ()), args.since, args.until)


def roles_from(args: argparse.Namespace) -> Roles:
    from ioprofile.aggregate.roles import load_roles

    return load_roles(args.roles)


def read(paths: list[str], query: Query) -> CallsTable:
    sized = all(path != "-" and os.path.isfile(path) for path in paths)
    with progress("Reading", sum(map(os.path.getsize, paths)) if sized else None) as update:
        return read_captures(paths, query, progress=update)
