"""`ioprofile top`: a live view of the busiest files."""

import argparse
import math
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import TextIO

from ioprofile.aggregate.pivot import GROUPS, View
from ioprofile.aggregate.reader import StreamReader
from ioprofile.aggregate.table import CallsTable, Detail
from ioprofile.aggregate.windows import Window, Windows
from ioprofile.cli import live, output, screen, selection, source, values
from ioprofile.cli.console import Parser, note, note_all
from ioprofile.collectors.choose import choose
from ioprofile.collectors.kept import KeptFile
from ioprofile.errors import UsageError
from ioprofile.report.coverage import coverage_notes
from ioprofile.report.top import FIGURES, Scene, lines_of, screen_lines, top_columns, top_record, write_window

_GROUPS = tuple(group for group in GROUPS if group != "stack")
_SORT_KEYS = dict(zip("tcrwselh", FIGURES, strict=True))
_STEPS = {"<": -1, ">": 1, "\x1b[D": -1, "\x1b[C": 1, "\x1bOD": -1, "\x1bOC": 1}
_KEY = re.compile(r"\x1b[\[O][0-9;]*.|.", re.DOTALL)
# Each of these would end or stop us with the terminal changed and the collector undrained.
_SIGNALS = (*live.ENDING_SIGNALS, signal.SIGTSTP, signal.SIGTTOU, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_WAITING_WINDOWS = 16


def build_parser() -> Parser:
    parser = Parser(
        prog="ioprofile top",
        usage="%(prog)s [OPTIONS]",
        description="Watch which files a process is busy with. "
        "Shows rates, p99 and the cache's share on a live screen, or as one table after another when piped.",
    )
    add = parser.add_argument
    add("-g", "--group-by", choices=_GROUPS, default=View.group_by, help="what a line stands for (default: filename)")
    add("--sort", choices=tuple(FIGURES), default="time", help="the column to sort by (default: time)")
    add("-d", "--delay", type=values.whole_seconds, default=1, metavar="SECONDS", help="between updates (default: 1)")
    add("-n", "--iterations", type=values.positive, metavar="N", help="end after N updates")
    add("--top", type=values.positive, metavar="N", help="only the first N lines of each update")
    selection.add_arguments(parser)
    output.add_arguments(parser)
    source.add_arguments(parser, attach=True, seconds=math.inf)
    parser.set_defaults(events=False, slower_than=None)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    if args.since or args.until < math.inf:
        raise UsageError("--since and --until are for saved captures: use -s SECONDS to end a live view")
    if args.stacks and args.save_samples is None:
        raise UsageError("top does not show stacks: add -k FILE to keep them")
    output.check(args, keep=[args.save_samples, args.roles])
    view = View(group_by=args.group_by, roles=selection.roles_from(args))
    # The last windows may wait for a slow reader, so this closes when signals can interrupt again.
    with ExitStack() as printing, live.catching(_SIGNALS) as caught, ExitStack() as terminal:
        is_screen = args.format == "table" and args.output is None and screen.is_interactive()
        display = _Screen(args, view, terminal) if is_screen else _Tables(args, view, printing)
        last = _watch(args, display, caught, Detail.THREADS if is_screen else view.detail)
    note_all(coverage_notes(last.coverage))
    return 0


class _Screen:
    def __init__(self, args: argparse.Namespace, view: View, cleanup: ExitStack) -> None:
        self._scene = Scene("", None, view, args.sort, screen.size(), args.top)
        self._cleanup = cleanup
        self._outbox: screen.Outbox[Scene] | None = None

    def begin(self, title: str, warning: str | None) -> None:
        self._scene = self._scene._replace(title=title, warning=warning)

    def show(self, window: Window | None) -> bool:
        """Whether to go on."""
        scene = self._scene._replace(size=screen.size())
        if self._outbox is None:  # not sooner: the collector's warning belongs on the screen that stays
            self._outbox = self._cleanup.enter_context(screen.full_screen(screen_lines))
            self._outbox.put(scene)
        keys = _KEY.findall(screen.pressed())
        for key in keys:
            scene = _after_key(scene, key)
        if window and not scene.paused:
            scene = scene._replace(window=window)
        if keys or window or scene.size != self._scene.size:
            self._outbox.put(scene)
        self._scene = scene
        return not ("q" in keys or "Q" in keys or self._outbox.error)

    def end(self, last: CallsTable, window: Window | None) -> None:
        """The screen is about to go, and the last window with it."""


def _after_key(scene: Scene, key: str) -> Scene:
    def beside(choices: tuple[str, ...], current: str, step: int) -> str:
        return choices[(choices.index(current) + step) % len(choices)]

    if key in _SORT_KEYS or key in _STEPS:
        return scene._replace(sort=_SORT_KEYS.get(key) or beside(tuple(FIGURES), scene.sort, _STEPS[key]))
    if key in ("g", "G"):
        group_by = beside(_GROUPS, scene.view.group_by, 1 if key == "g" else -1)
        return scene._replace(view=replace(scene.view, group_by=group_by))
    return scene._replace(paused=scene.paused != (key in (" ", "p")), inverted=scene.inverted != (key == "i"))


class _Tables:
    def __init__(self, args: argparse.Namespace, view: View, cleanup: ExitStack) -> None:
        self._args, self._view, self._cleanup = args, view, cleanup
        self._coverage: dict[str, object] = {}  # filled at the end, and written after the rows

    def begin(self, title: str, warning: str | None) -> None:
        note(f"tracing {title}")
        self._outbox = screen.Outbox(self._write, _WAITING_WINDOWS)
        self._cleanup.callback(self._outbox.close)

    def show(self, window: Window | None) -> bool:
        if window:
            self._outbox.put(window)
        return not self._outbox.error

    def end(self, last: CallsTable, window: Window | None) -> None:
        self.show(window)
        if dropped := self._outbox.dropped:
            last.coverage.notes.append(f"the output was read too slowly, so {dropped:,} updates are missing: use -o")
        self._coverage.update(asdict(last.coverage))

    def _write(self, windows: Iterator[Window]) -> None:
        args, view = self._args, self._view

        def write_table(stream: TextIO) -> None:
            for window in windows:
                write_window(stream, window, view, lines_of(window, view, args.sort), args.top)
                stream.flush()

        def rows() -> Iterator[dict[str, object]]:
            for window in windows:
                yield from (top_record(window, view, line) for line in lines_of(window, view, args.sort)[: args.top])
                sys.stdout.flush()

        columns, beside = top_columns(view), {"coverage": self._coverage}
        output.write(args, sys.stdout, kind="top", columns=columns, rows=rows(), write_table=write_table, beside=beside)


def _watch(args: argparse.Namespace, display: _Screen | _Tables, caught: list[int], detail: Detail) -> CallsTable:
    query = selection.query_from(args, detail=detail | Detail.LATENCIES)
    target, kind, name = live.target_from(args)
    collector, reader = choose(args.collector), StreamReader(query)
    windows, left, began = Windows(reader.take, args.delay), args.iterations or math.inf, 0.0

    def update(elapsed: float) -> None:
        nonlocal left
        window = windows.poll(elapsed)
        left -= window is not None
        if not display.show(window) or not left:
            caught.append(signal.SIGINT)

    @contextmanager
    def attached() -> Iterator[Callable[[float], None]]:
        nonlocal began
        began = time.monotonic()
        display.begin(f"{kind} {name}", collector.warning)
        yield update

    kept = None if args.save_samples is None else KeptFile(args.save_samples, args.max_size, args.force)
    options, seconds = live.options_for(args, query), args.run_time
    live.stream(
        collector, target, options, reader.feed, kept=kept, seconds=seconds, caught=caught, while_attached=attached()
    )
    elapsed = time.monotonic() - began
    window = windows.close(reader.finish(), min(elapsed, seconds))
    display.end(window.table, window if left and window.table.rows else None)
    if not caught and elapsed < seconds and not (kept and kept.why_full):
        window.table.coverage.notes.append(f"{kind} {name} has ended")
    return window.table
