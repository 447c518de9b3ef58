"""Sum the calls table by group and call."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from operator import add, attrgetter
from typing import TYPE_CHECKING, TypeVar

from ioprofile.aggregate.columns import Coded, ColumnRows, values_of
from ioprofile.aggregate.table import CallsTable, Detail, Row, Task
from ioprofile.errors import CannotAnswerError, UsageError
from ioprofile.system.syscalls import column_order

if TYPE_CHECKING:
    from ioprofile.analysis.group_figures import GroupFigures
    from ioprofile.analysis.objects import Objects
    from ioprofile.analysis.roles import Roles

QUANTILES = {"min": 0.0, "max": 1.0, "p50": 0.5, "p95": 0.95, "p99": 0.99}
CELLS = ("times", "count", "sizes")
AGGREGATES = ("sum", "avg", *QUANTILES)
GROUPS = ("filename", "pid", "all", "process", "dir", "mount", "role", "stack", "command", "cgroup", "object")
DEVICE_GROUPS = ("cause", "direction", "device")  # Only the requests of a device have these.
_DETAIL_OF = {
    "pid": Detail.THREADS,
    "process": Detail.THREADS,
    "stack": Detail.STACKS,
    "role": Detail.SIZES,  # Some roles go by the size of a write.
    "command": Detail.COMMANDS,
    "cgroup": Detail.CGROUPS,
}
# These groups are a field of the row as it stands.
_FIELD_OF = {"filename": "filename", "pid": "thread", "process": "process", "command": "command", "cgroup": "cgroup"}
_GROUPS_AT_ONCE = 1024

Part = str | int | None
Key = Part | tuple[Part, ...]  # A view with several keys has a part for each.
_Counted = TypeVar("_Counted")
_Amount = TypeVar("_Amount", int, float)


@dataclass(slots=True)
class Totals:
    """The sums over some calls."""

    count: int = 0
    bytes: int = 0
    seconds: float | None = 0.0
    errors: int = 0
    device_bytes: int | None = 0
    bytes_read: int = 0
    # Unlike `device_bytes`, this does not become unknown through a call that reads nothing.
    device_bytes_read: int | None = 0
    # These count calls by errno and by the lower bound of a bucket. Most totals have none, so each
    # dict is made on first use.
    errnos: dict[str, int] | None = None
    latencies: dict[int, int] | None = None
    sizes: dict[int, int] | None = None
    # The keys are the cell and the bucket's lower bound.
    bucket_sums: dict[tuple[str, int], float] | None = None
    # This has the seconds of each of WAITS. It is None unless every row has them.
    waits: Sequence[float] | None = None
    samples: int | None = None  # Where some rows are sampled, the counts above cover only the rest.

    @property
    def is_empty(self) -> bool:
        return not self.count and self.samples is None

    def known(self, amount: int) -> int | None:
        """Return a count for a report, or None if some of the calls were only sampled."""
        return amount if self.samples is None else None

    def add(self, row: Row) -> None:
        if row.waits is None or self.is_empty:
            self.waits = row.waits
        elif self.waits is not None:
            self.waits = tuple(map(add, self.waits, row.waits))
        if row.samples is not None:
            self.samples = (self.samples or 0) + row.samples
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
            self.bucket_sums = _tally(self.bucket_sums, ("times", row.latency_bucket), row.seconds or 0.0)
        if row.size_bucket is not None:
            self.sizes = _tally(self.sizes, row.size_bucket, row.count)
            self.bucket_sums = _tally(self.bucket_sums, ("sizes", row.size_bucket), float(row.bytes))

    def quantile(self, cell: str, share: float) -> float | None:
        """Return the mean of the bucket that holds this rank.

        That is within 6.25% of the true quantile, and exact if all calls in the bucket are alike.
        """
        counts = (self.latencies if cell == "times" else self.sizes) or {}
        below, rank = 0, math.ceil(round(share * sum(counts.values()), 6))
        for bucket in sorted(counts):
            below += counts[bucket]
            if below >= rank and self.bucket_sums:
                return self.bucket_sums[cell, bucket] / counts[bucket]
        return None

    @property
    def cache_share(self) -> float | None:
        """The share of the bytes read that came from the cache.

        It is 0 if readahead fetched more.
        """
        if self.device_bytes_read is None or not self.bytes_read:
            return None
        return max(0.0, 1 - self.device_bytes_read / self.bytes_read)


def _known_sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def _tally(counts: dict[_Counted, _Amount] | None, key: _Counted, count: _Amount) -> dict[_Counted, _Amount]:
    counts = counts or {}
    counts[key] = counts[key] + count if key in counts else count
    return counts


@dataclass(slots=True)
class Group:
    """One line of a pivot."""

    # This is None under `all`, and for a thread or a stack that the capture does not know.
    key: Key
    total: Totals
    by_call: dict[str, Totals]


def checked_groups(text: str) -> str:
    """Check a user's list of groups, and return it in the form that View uses."""
    keys = list(dict.fromkeys(key.strip() for key in str(text).split(",")))
    for key in keys:
        if key not in GROUPS + DEVICE_GROUPS:
            raise UsageError(f"group_by cannot be {key!r}", f"choose from {', '.join(GROUPS + DEVICE_GROUPS)}")
    if "all" in keys and len(keys) > 1:
        raise UsageError("`all` is one group for everything, so it takes no other key", "give `all` alone")
    return ",".join(keys)


@dataclass(frozen=True)
class View:
    """The question: what goes in a cell, and what a line stands for."""

    group_by: str = "filename"  # one of GROUPS, or several with commas between them
    cell: str = "times"
    aggregate: str = "sum"
    histograms: bool = False
    top: int | None = None  # Only this many of the largest groups are shown.
    roles: "Roles | None" = None  # None stands for the built-in rules and the user's.
    waits: bool = False  # This also shows what the calls waited for.
    objects: "Objects | None" = None  # With None, objects are named from their paths alone.

    def __post_init__(self) -> None:
        object.__setattr__(self, "group_by", checked_groups(self.group_by))
        for name, choices in (("cell", CELLS), ("aggregate", AGGREGATES)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} cannot be {getattr(self, name)!r}", f"choose from {', '.join(choices)}")
        if self.cell == "count" and self.aggregate in QUANTILES:
            raise UsageError(f"a count has no {self.aggregate}", "use it with -c times or -c sizes")

    @property
    def keys(self) -> tuple[str, ...]:
        """The groups that tell lines apart. There are none under `all`."""
        return () if self.group_by == "all" else tuple(self.group_by.split(","))

    def fields(self, key: Key) -> dict[str, Part]:
        """A line's key by the names of its groups."""
        parts = key if isinstance(key, tuple) else (key,)
        return dict(zip(self.keys, parts, strict=False))

    def record(self, key: Key) -> dict[str, Part]:
        """The fields for JSON, where a cgroup has its short name beside its path."""
        fields = self.fields(key)
        if "cgroup" in self.keys:
            fields["cgroup_name"] = _cgroup_name(fields.get("cgroup"))
        return fields

    def shown(self, key: Key) -> dict[str, Part]:
        """The fields for a table."""
        return {group: shown_part(group, part) for group, part in self.fields(key).items()}

    @property
    def detail(self) -> Detail:
        """What a reader must keep to answer it."""
        detail = Detail.NONE
        for key in self.keys:
            detail |= _DETAIL_OF.get(key, Detail.NONE)
        if set(self.keys) <= {"command", "cgroup"}:
            detail |= Detail.ANY_FILE
        if self.aggregate in QUANTILES:
            detail |= Detail.LATENCIES if self.cell == "times" else Detail.SIZES
        if self.histograms:
            detail |= Detail.LATENCIES | Detail.SIZES
        return detail

    @property
    def needs_counts(self) -> bool:
        """Whether it asks for more than sums of time, which is all that samples give."""
        return self.cell != "times" or self.aggregate != "sum" or self.histograms

    def value(self, totals: Totals) -> float | None:
        """The figure in a cell; None where the capture does not know it."""
        if totals.samples is not None and (self.cell, self.aggregate) != ("times", "sum"):
            return None
        if self.aggregate in QUANTILES:
            return totals.quantile(self.cell, QUANTILES[self.aggregate]) if totals.count else 0
        amount = {"times": totals.seconds, "count": totals.count, "sizes": totals.bytes}[self.cell]
        if amount is None or self.aggregate == "sum":
            return amount
        return amount / totals.count if totals.count else 0


def shown_part(group: str, part: Part) -> Part:
    """In a table, a cgroup goes by its short name if it has one."""
    return (_cgroup_name(part) or part) if group == "cgroup" else part


def _cgroup_name(path: Part) -> str | None:
    from ioprofile.system.cgroup_names import cgroup_name

    return cgroup_name(path) if isinstance(path, str) else None


@dataclass
class Pivot:
    """Groups, largest first, and the calls that are their columns."""

    view: View
    calls: list[str]
    groups: Sequence[Group]
    omitted: int = 0  # groups below the top
    tasks: dict[int, Task] = field(default_factory=dict)  # the names that go with IDs
    # For very many groups, this is a quicker way to get every cell.
    figures: "GroupFigures | None" = None


def pivot(table: CallsTable, view: View) -> Pivot:
    """Group the rows.

    Unknown times stay None: `require_answer` refuses them where a figure is needed.
    """
    if isinstance(table.rows, ColumnRows) and "filename" in view.keys:
        return _pivot_of_many_files(table, table.rows, view)
    groups = _grouped(table.rows, key_function(table, view))
    ordered = sorted(groups.values(), key=lambda group: (-(view.value(group.total) or 0), str(group.key)))
    shown = ordered[: view.top]
    calls = sorted({call for group in shown for call in group.by_call}, key=column_order)
    return Pivot(view, calls, shown, len(ordered) - len(shown), table.tasks)


def _pivot_of_many_files(table: CallsTable, rows: ColumnRows, view: View) -> Pivot:
    """The groups are made a few at a time, whenever they are read."""
    from ioprofile.analysis.group_figures import GroupFigures
    from ioprofile.analysis.lazy import LazySequence

    key_of, tasks = key_function(table, view), table.tasks
    is_by_file = view.group_by == "filename"
    keys = Coded(rows.file_of_each_row(), rows.files) if is_by_file else Coded.of(keys_of(table, view))
    figures = GroupFigures(rows, keys, view.cell, view.aggregate, QUANTILES.get(view.aggregate))

    def groups_at(places: range) -> Iterator[Group]:
        for start in range(0, len(places), _GROUPS_AT_ONCE):
            groups = figures.largest_first[places[start : start + _GROUPS_AT_ONCE]]
            yield from _grouped(figures.rows_of(groups), key_of).values()

    every: Sequence[Group] = LazySequence(range(len(figures.groups)), groups_at)
    shown = every[: view.top]
    if len(shown) == len(every):
        return Pivot(view, sorted(figures.calls_of(figures.groups), key=column_order), shown, 0, tasks, figures)
    calls = sorted(figures.calls_of(figures.largest_first[: view.top]), key=column_order)
    return Pivot(view, calls, shown, len(every) - len(shown), tasks)


def _grouped(rows: Iterable[Row], key_of: Callable[[Row], Key]) -> dict[Key, Group]:
    groups: dict[Key, Group] = {}
    for row in rows:
        key = key_of(row)
        group = groups.get(key)
        if group is None:
            group = groups[key] = Group(key, Totals(), {})
        cell = group.by_call.get(row.call)
        if cell is None:
            cell = group.by_call[row.call] = Totals()
        group.total.add(row)
        cell.add(row)
    return groups


def require_answer(table: CallsTable, view: View) -> None:
    """Refuse a question that this capture cannot answer."""
    if view.cell == "times" and not table.coverage.has_times:
        raise CannotAnswerError("this log has no call times", "use -c count or -c sizes, or capture with strace -T")
    require_detail(table, view)


def require_call_groups(keys: Sequence[str]) -> None:
    for key in keys:
        if key in DEVICE_GROUPS:
            raise CannotAnswerError(f"-g {key} is for the requests of a device, and not for calls", "use --device PATH")


def require_detail(table: CallsTable, view: View) -> None:
    """Refuse a view of what the capture did not keep."""
    require_call_groups(view.keys)
    if view.needs_counts and table.coverage.is_sampled:
        raise CannotAnswerError(
            "this capture is sampled, so it has sums of time, and no counts, sizes, averages or histograms",
            "use -c times and -a sum, or capture with --collector ebpf or strace",
        )
    if "stack" in view.keys and not table.coverage.has_stacks:
        raise CannotAnswerError("this capture has no stacks", "capture with --collector ebpf --stacks -k FILE")
    if "mount" in view.keys and not table.mounts and table.rows:
        raise CannotAnswerError(
            "this capture does not list its mounts", "use -g dir, or capture with ioprofile -k FILE"
        )
    for key in {"command", "cgroup"}.intersection(view.keys):
        if table.rows and not any(values_of(table.rows, key)):
            raise CannotAnswerError(
                f"this capture does not name the {key} of any process",
                "use -g process, or capture with ioprofile -k FILE",
            )
    if view.waits and not table.coverage.has_waits:
        raise CannotAnswerError("this capture has no waits", "capture with --collector ebpf --waits")
    if (view.histograms or view.aggregate in QUANTILES) and not table.coverage.has_histograms:
        raise CannotAnswerError(
            "this capture has no histograms, so no percentiles", "capture with --collector ebpf or --collector strace"
        )


def folded_stack(row: Row) -> str | None:
    """`main;load;read`, as flame graph tools spell a stack."""
    return ";".join(row.stack) if row.stack else None


def key_function(table: CallsTable, view: View) -> Callable[[Row], Key]:
    """Return a function that gives a row's group."""
    parts = [_part_function(table, view, key) for key in view.keys]
    if not parts:
        return lambda row: None
    if len(parts) == 1:
        return parts[0]
    return lambda row: tuple(part_of(row) for part_of in parts)


def keys_of(table: CallsTable, view: View) -> Iterable[Key]:
    """Return each row's group, without making the rows of a large table where that can be."""
    if not view.keys or not _FIELD_OF.keys() >= set(view.keys):
        return map(key_function(table, view), table.rows)
    parts = [values_of(table.rows, _FIELD_OF[key]) for key in view.keys]
    return parts[0] if len(parts) == 1 else zip(*parts, strict=True)


def _part_function(table: CallsTable, view: View, key: str) -> Callable[[Row], Part]:
    if key == "stack":
        return folded_stack
    if key in _FIELD_OF:
        return attrgetter(_FIELD_OF[key])
    if key == "role":
        return role_function(view.roles)
    group_of = lru_cache(1 << 16)(grouping_of_names(table.mounts, view, key))
    return lambda row: group_of(row.filename)


def role_function(roles: "Roles | None") -> Callable[[Row], str]:
    """Return a function that gives a row's role, by its file alone if the row mixes sizes."""
    from ioprofile.analysis.roles import load_roles

    roles = roles or load_roles(None)
    by_name, by_name_and_size = cache(roles.role_of), roles.of_rows()
    return lambda row: by_name(row.filename) if row.size_bucket is None else by_name_and_size(row)


def grouping_of_names(mounts: list[str] | None, view: View, key: str) -> Callable[[str], Part]:
    """Return a function that gives a file's object, folder or mount."""
    if key == "object":
        from ioprofile.analysis.objects import load_objects

        return (view.objects or load_objects((), view.roles, [])).object_of
    if key == "dir":
        return _folder_of
    points = set(mounts or ())
    return lambda name: _mount_of(name, points)


def _folder_of(name: str) -> str | None:
    folder, slash, _ = name.rpartition("/")
    return folder or slash or None


def _mount_of(name: str, mounts: set[str]) -> str | None:
    path: str | None = name
    while path and path not in mounts:
        path = None if path == "/" else _folder_of(path)
    return path
