"""Sum the calls table by group and call."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from ioprofile.aggregate.table import CallsTable, Detail, Row
from ioprofile.errors import CannotAnswerError, UsageError
from ioprofile.syscalls import column_order

CELLS = ("times", "count", "sizes")
AGGREGATES = ("sum", "avg")
GROUPS = ("filename", "pid", "all")

Key = str | int | None


@dataclass(slots=True)
class Totals:
    """The sums over some calls."""

    count: int = 0
    bytes: int = 0
    seconds: float | None = 0.0
    errors: int = 0

    def add(self, row: Row) -> None:
        self.count += row.count
        self.bytes += row.bytes
        self.seconds = None if self.seconds is None or row.seconds is None else self.seconds + row.seconds
        if row.errno:
            self.errors += row.count


@dataclass(slots=True)
class Group:
    """One line of a pivot."""

    key: Key  # None under `all`, and for a thread that the log never names
    total: Totals
    by_call: dict[str, Totals]


@dataclass(frozen=True)
class View:
    """The question: what goes in a cell, and what a line stands for."""

    group_by: str = "filename"
    cell: str = "times"
    aggregate: str = "sum"

    def __post_init__(self) -> None:
        for name, choices in (("group_by", GROUPS), ("cell", CELLS), ("aggregate", AGGREGATES)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} cannot be {getattr(self, name)!r}: choose from {', '.join(choices)}")

    @property
    def detail(self) -> Detail:
        """What a reader must keep to answer it."""
        return Detail.THREADS if self.group_by == "pid" else Detail.NONE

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


def _key_function(group_by: str) -> Callable[[Row], Key]:
    if group_by == "all":
        return lambda row: None
    return attrgetter("thread" if group_by == "pid" else group_by)
