"""The page's bars of time: the ledger, what calls waited for, and the view by process."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ioprofile.aggregate.columns import rows_at, values_of
from ioprofile.aggregate.table import WAITS, CallsTable
from ioprofile.analysis.ledger import PARTS, THREADS_FOLD, Account, Ledger
from ioprofile.analysis.pivot import Totals
from ioprofile.report.charts import Box
from ioprofile.report.ledger import PART_TITLES, leading_kinds
from ioprofile.text import counted, human_bytes, human_seconds

_MAX_BARS = 10
_MAX_PROCESSES = 200
_WAIT_TITLES = {wait: wait.replace("_", " ") for wait in WAITS} | {"cpu": "CPU"}


class Bar(NamedTuple):
    label: str
    parts: list[Box]
    summary: str


class Bars(NamedTuple):
    lines: list[Bar]
    legend: list[tuple[str, str]]  # style and label


class ProcessLine(NamedTuple):
    label: str
    command: str
    parts: list[Box]
    cells: list[str]


def _parts(seconds: Mapping[str, float], titles: Mapping[str, str], full_width: float) -> list[Box]:
    """Lay the parts side by side. A bar of `full_width` seconds fills its line."""
    boxes, x, whole = [], 0.0, sum(seconds.values())
    for style, amount in seconds.items():
        if amount > 0:
            tip = f"{titles[style]}: {human_seconds(amount)} ({amount / whole:.0%})"
            boxes.append(Box(x, 0, amount / full_width, 1, style, tip))
            x += amount / full_width
    return boxes


def _account_parts(account: Account) -> list[Box]:
    return _parts({part: getattr(account, part) for part in PARTS}, PART_TITLES, account.thread_seconds)


def ledger_bars(ledger: Ledger | None) -> Bars | None:
    if ledger is None:
        return None
    accounts = list(leading_kinds(ledger, _MAX_BARS).items())
    if len(accounts) > 1:
        accounts.insert(0, ("All threads", ledger.total))
    lines = []
    for kind, account in accounts:
        summary = f"{counted(account.threads, 'thread')}, {human_seconds(account.thread_seconds)}"
        lines.append(Bar(kind, _account_parts(account), summary))
    legend = [(part, f"{title} {human_seconds(getattr(ledger.total, part))}") for part, title in PART_TITLES.items()]
    return Bars(lines, legend)


def wait_bars(table: CallsTable) -> dict[str, Bars]:
    """The calls and the files that took the most time, each split by what it waited for."""
    # Only the files that will be drawn get totals, since there may be a million.
    seconds: defaultdict[str, float] = defaultdict(float)
    by_call: defaultdict[str, Totals] = defaultdict(Totals)
    for row in table.rows:
        if row.waits and row.seconds:
            by_call[row.call].add(row)
            seconds[row.filename] += row.seconds
    by_file = {name: Totals() for name in heapq.nlargest(_MAX_BARS, seconds, key=seconds.__getitem__)}
    places = [place for place, name in enumerate(values_of(table.rows, "filename")) if name in by_file]
    for row in rows_at(table.rows, places):
        if row.waits and row.seconds:
            by_file[row.filename].add(row)
    if not by_call:
        return {}
    return {"By call": _wait_bars(by_call), "By file": _wait_bars(by_file)}


def _wait_bars(groups: Mapping[str, Totals]) -> Bars:
    longest = sorted(groups.items(), key=lambda group: -(group[1].seconds or 0))[:_MAX_BARS]
    full_width = longest[0][1].seconds or 1
    lines = []
    for name, totals in longest:
        waits = dict(zip(WAITS, totals.waits or (), strict=False))
        lines.append(Bar(name, _parts(waits, _WAIT_TITLES, full_width), human_seconds(totals.seconds or 0)))
    drawn = {part.style for line in lines for part in line.parts}
    return Bars(lines, [(wait, title) for wait, title in _WAIT_TITLES.items() if wait in drawn])


def process_lines(table: CallsTable, ledger: Ledger | None) -> list[ProcessLine]:
    """A line for each process, the busiest first. Those past the limit share the last line."""
    accounts = ledger.by_process if ledger else {}
    rows = defaultdict(list)
    for row in table.also.get(THREADS_FOLD, ()):
        if row.process is not None:
            rows[row.process].append(row)
    by_calls = sorted(rows, key=lambda process: -sum(row.seconds or 0 for row in rows[process]))
    processes = list(dict.fromkeys([*accounts, *by_calls]))
    commands = {task.process: task.command for task in table.tasks.values()}
    groups = [(str(process), commands.get(process) or "?", [process]) for process in processes[:_MAX_PROCESSES]]
    if rest := processes[_MAX_PROCESSES:]:
        groups.append((f"{len(rest):,} more", "", rest))
    lines = []
    for label, command, members in groups:
        account = Account()
        for process in members:
            account.add(accounts.get(process, Account()))
        totals, written = Totals(), 0
        for row in (row for process in members for row in rows[process]):
            totals.add(row)
            if row.direction == "write":
                written += row.bytes
        cells = [human_seconds(getattr(account, part)) if account.threads else "?" for part in PARTS[:3]]
        if table.coverage.is_sampled:
            cells += ["?", "?", "?"]
        else:
            cells += [f"{totals.count:,}", human_bytes(totals.bytes_read), human_bytes(written)]
        cells.append("?" if totals.seconds is None else human_seconds(totals.seconds))
        lines.append(ProcessLine(label, command, _account_parts(account), cells))
    return lines
