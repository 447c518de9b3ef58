"""Sum the calls table by group and call."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import TypeVar

from ioprofile.aggregate.table import CallsTable, Detail, Row
from ioprofile.errors import CannotAnswerError, UsageError
from ioprofile.syscalls import column_order

CELLS = ("times", "count", "sizes")
AGGREGATES = ("sum", "avg")
GROUPS = ("filename", "pid", "all", "stack")

Key = str | int | None
_Counted = TypeVar("_Counted")


@dataclass(slots=True)
class Totals:
    """The sums over some calls."""

    count: int = 0
    bytes: int = 0
    seconds: float | None = 0.0
    errors: int = 0
    device_bytes: int | None = 0
    bytes_read: int = 0
    device_bytes_read: int | None = 0  # unlike device_bytes, not made unknown by a call that reads nothing
    # Counts by errno and by the lower bound of a bucket. Most totals have none, so each is made on first use.
    errnos: dict[str, int] | None = None
    latencies: dict[int, int] | None = None
    sizes: dict[int, int] | None = None

    def add(self, row: Row) -> None:
        self.count += row.count
        self.bytes += row.bytes
        self.seconds = None if self.seconds is None or row.seconds is None else self.seconds + row.seconds
        if row.errno:
            self.errors += row.count
            self.errnos = _tally(self.errnos, row.errno, row.count)
        self.device_bytes = _known_sum(self.device_bytes, row.device_bytes)
        if row.direction == "read" and (row.bytes or row.device_bytes):
            self.bytes_read += row.bytes
            self.device_bytes_read = _known_sum(self.device_bytes_read, row.device_bytes)
        if row.latency_bucket is not None:
            self.latencies = _tally(self.latencies, row.latency_bucket, row.count)
        if row.size_bucket is not None:
            self.sizes = _tally(self.sizes, row.size_bucket, row.count)

    @property
    def cache_share(self) -> float | None:
        """Of the bytes read. Readahead can fetch more than was read, which counts as no share."""
        if self.device_bytes_read is None or not self.bytes_read:
            return None
        return max(0.0, 1 - self.device_bytes_read / self.bytes_read)


def _known_sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def _tally(counts: dict[_Counted, int] | None, key: _Counted, count: int) -> dict[_Counted, int]:
    counts = counts or {}
    counts[key] = counts.get(key, 0) + count
    return counts


@dataclass(slots=True)
class Group:
    """One line of a pivot."""

    key: Key  # None under `all`, and for a thread or a stack that the capture does not know
    total: Totals
    by_call: dict[str, Totals]


@dataclass(frozen=True)
class View:
    """The question: what goes in a cell, and what a line stands for."""

    group_by: str = "filename"
    cell: str = "times"
    aggregate: str = "sum"
    histograms: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("group_by", GROUPS), ("cell", CELLS), ("aggregate", AGGREGATES)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} cannot be {getattr(self, name)!r}: choose from {', '.join(choices)}")

    @property
    def detail(self) -> Detail:
        """What a reader must keep to answer it."""
        detail = {"pid": Detail.THREADS, "stack": Detail.STACKS}.get(self.group_by, Detail.NONE)
        return detail | Detail.LATENCIES | Detail.SIZES if self.histograms else detail

    def value(self, totals: Totals) -> float | None:
        """The figure in a cell; None where the capture does not know it."""
        amount = {"times": totals.seconds, "count": totals.count, "sizes": totals.bytes}[self.cell]
        if amount is None or self.aggregate == "sum":
            return amount
        return amount / totals.count if totals.count else 0


@dataclass
class Pivot:
    """Groups, largest first, and the calls that are their columns."""

    view: View
    calls: list[str]
    groups: list[Group]


def pivot(table: CallsTable, view: View) -> Pivot:
    """Group the rows. Unknown times stay None: `require_answer` refuses them where a figure is needed."""
    key_of = _key_function(view.group_by)
    groups: dict[Key, Group] = {}
    for row in table.rows:
        key = key_of(row)
        group = groups.get(key) or groups.setdefault(key, Group(key, Totals(), {}))
        group.total.add(row)
        (group.by_call.get(row.call) or group.by_call.setdefault(row.call, Totals())).add(row)
    calls = sorted({call for group in groups.values() for call in group.by_call}, key=column_order)
    ordered = sorted(groups.values(), key=lambda group: (-(view.value(group.total) or 0), str(group.key)))
    return Pivot(view, calls, ordered)


def require_answer(table: CallsTable, view: View) -> None:
    """Refuse a question that this capture cannot answer."""
    if view.cell == "times" and not table.coverage.has_times:
        raise CannotAnswerError("this log has no call times: use -c count or -c sizes, or capture with strace -T")
    require_detail(table, view)


def require_detail(table: CallsTable, view: View) -> None:
    """Refuse a view of what the capture did not keep."""
    if view.group_by == "stack" and not table.coverage.has_stacks:
        raise CannotAnswerError("this capture has no stacks: capture with --collector ebpf --stacks -k FILE")
    if view.histograms and not table.coverage.has_histograms:
        raise CannotAnswerError("this capture has no histograms: capture with --collector ebpf or --collector strace")


def folded_stack(row: Row) -> str | None:
    """`main;load;read`, as flame graph tools spell a stack."""
    return ";".join(row.stack) if row.stack else None


def _key_function(group_by: str) -> Callable[[Row], Key]:
    if group_by == "all":
        return lambda row: None
    if group_by == "stack":
        return folded_stack
    return attrgetter("thread" if group_by == "pid" else group_by)
