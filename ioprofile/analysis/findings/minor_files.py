"""Merge the rows of files that no check looks at singly, so that a million fit in memory.

A check singles a file out only for having many calls, a slow call, a call caught in flight or a
certain role. Other files are merged into sets whose members look the same to every check. A set
takes the name of its first file, and with that name a role, an engine and a mount.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import compress
from operator import add
from typing import Any

from ioprofile.aggregate.columns import ColumnRows, rows_at
from ioprofile.aggregate.table import WAITS, CallsTable, Row
from ioprofile.analysis.call_time import is_asynchronous
from ioprofile.analysis.findings.blame import main_wait, mean_seconds
from ioprofile.analysis.pivot import View, grouping_of_names
from ioprofile.analysis.roles import Roles
from ioprofile.system.syscalls import family_of

# docs/explain.md gives the reason for each.
REPEATED = 20  # This many calls on one file make a pattern.
STALL_SECONDS = 0.05
COMMIT_LOGS = ("redo", "wal", "binlog")
MIB = 1 << 20


class MinorFiles:
    """`rows` holds the table's rows with the minor files merged. A small table stays as it is."""

    def __init__(self, table: CallsTable, roles: Roles) -> None:
        self.rows: Sequence[Row] = table.rows
        # This counts the files in each set, by the set's name.
        self.sizes: Counter[str] = Counter()
        self._original = table.rows
        self._joined: list[Row] = []
        # For each original row, this is the index of the row that it was merged into.
        self._joined_place = array("i")
        if not isinstance(table.rows, ColumnRows):
            return
        if table.coverage.has_histograms and not table.coverage.is_sampled:
            self._join(table.rows, table, roles)
        else:
            # Without buckets, a merged row would hide a slow call among quick ones.
            self.rows = list(table.rows)

    def __contains__(self, name: object) -> bool:
        """Whether this name stands for several files."""
        return self.sizes.get(str(name), 0) > 1

    def count(self, names: Iterable[str]) -> int:
        return sum(self.sizes.get(name, 1) for name in names)

    def members(self, rows: Collection[Row]) -> Iterator[tuple[Row, Row]]:
        """Each original row of the sets among `rows`, with the row that it was joined into."""
        wanted = {id(row) for row in rows if row.filename in self}
        if not wanted:
            return
        chosen = {place for place, row in enumerate(self._joined) if id(row) in wanted}
        places = array("i", compress(range(len(self._original)), map(chosen.__contains__, self._joined_place)))
        for row, place in zip(rows_at(self._original, places), places, strict=True):
            yield row, self._joined[self._joined_place[place]]

    def _join(self, rows: ColumnRows, table: CallsTable, roles: Roles) -> None:
        files = rows.file_of_each_row()
        kinds, traits = _traits(rows, files)
        sighted = {sighting.call.filename for sighting in table.sightings}
        set_of = _set_finder(table, roles)
        sets: list[str | None] = []
        for name, trait in zip(rows.files, traits, strict=True):
            sets.append(set_of(name, trait) if trait and name not in sighted else None)
        del traits
        self.sizes.update(filter(None, sets))

        places: dict[tuple[object, ...], int] = {}
        sums: list[_Sum] = []
        for row, file, kind in zip(rows, files, kinds, strict=True):
            name = sets[file] or row.filename
            key = name, kind, row.errno, row.latency_bucket, not row.bytes, row.seconds is None
            place = places.setdefault(key, len(places))
            if place == len(sums):
                sums.append(_Sum(row._replace(filename=name)))
            else:
                sums[place].add(row)
            self._joined_place.append(place)
        self.rows = self._joined = [each.row() for each in sums]


class _Sum:
    """Adds up rows of one kind, which therefore know the same figures."""

    __slots__ = "_bytes", "_count", "_device_bytes", "_first", "_jumps", "_nanoseconds", "_waits"

    def __init__(self, first: Row) -> None:
        self._first = first
        self._count = self._bytes = self._nanoseconds = self._device_bytes = self._jumps = 0
        self._waits: Sequence[float] = (0.0,) * len(WAITS)
        self.add(first)

    def add(self, row: Row) -> None:
        self._count += row.count
        self._bytes += row.bytes
        self._nanoseconds += round((row.seconds or 0) * 1e9)
        self._device_bytes += row.device_bytes or 0
        self._jumps += row.jumps or 0
        if row.waits:
            self._waits = tuple(map(add, self._waits, row.waits))

    def row(self) -> Row:
        sums = {"count": self._count, "bytes": self._bytes, "seconds": self._nanoseconds / 1e9}
        known: dict[str, Any] = sums | {"device_bytes": self._device_bytes, "jumps": self._jumps, "waits": self._waits}
        return self._first._replace(
            **{field: each for field, each in known.items() if getattr(self._first, field) is not None}
        )


def _kind_of(row: Row) -> tuple[object, ...]:
    """What the checks choose rows by: the call, what it waited for, and whether it missed the cache."""
    waited_for = main_wait(row.waits) if row.waits else "unknown"
    fetched = None if row.device_bytes is None else (row.device_bytes > 0, 2 * row.device_bytes >= row.bytes)
    return row.call, row.direction, waited_for, fetched, row.jumps is None


def _traits(rows: ColumnRows, files: Sequence[int]) -> tuple[Sequence[int], list[int]]:
    """Return a number for each row's kind, and a bit mask for each file, or 0 if it must not be merged.

    The mask has a bit for each kind of row, one for syncs that follow small writes, and one for
    reads that a hint fetched ahead.
    """
    calls = set(rows.distinct("call").values())
    syncs = {call for call in calls if family_of(call) == "sync"}
    hints = {call for call in calls if family_of(call) == "hint"}
    requests = set(filter(is_asynchronous, calls))
    numbers: dict[tuple[object, ...], int] = {}
    kinds = array("I")
    size = len(rows.files)
    traits, counts, unsynced, unhinted = [0] * size, [0] * size, [0] * size, [0] * size
    slowest: dict[int, tuple[float, int]] = defaultdict(lambda: (-1.0, 0))
    for row, file in zip(rows, files, strict=True):
        counts[file] += row.count
        kinds.append(kind := numbers.setdefault(_kind_of(row), len(numbers)))
        traits[file] |= 4 << kind
        if row.call in syncs and not row.errno:
            unsynced[file] -= MIB * row.count
        elif row.direction == "write":
            unsynced[file] += row.bytes
        elif row.call in hints:
            unhinted[file] -= 2 * (row.device_bytes or 0)
        elif hints and row.direction == "read":
            unhinted[file] += row.bytes
        if (row.latency_bucket or 0) >= STALL_SECONDS * 1e9 or row.call in requests:
            counts[file] += REPEATED
        # Findings quote their slowest call.
        if (mean := mean_seconds(row)) > slowest[kind][0]:
            slowest[kind] = mean, file
    for _, file in slowest.values():
        counts[file] += REPEATED
    for file, count in enumerate(counts):
        if count >= REPEATED:
            traits[file] = 0
        elif count:
            traits[file] |= (unsynced[file] < 0) + 2 * (unhinted[file] <= 0)
    return kinds, traits


def _set_finder(table: CallsTable, roles: Roles) -> Callable[[str, int], str | None]:
    """Return a function that gives the name of a file's set, or None if the file stays alone."""
    mount_of = grouping_of_names(table.mounts, View(), "mount")
    names: dict[tuple[object, ...], str] = {}

    def set_of(name: str, traits: int) -> str | None:
        role, engine = roles.role_and_engine_of(name)
        # The checks go by the exact names of an engine's temporary files.
        if role in COMMIT_LOGS or engine == "lmdb" or (role == "temp" and engine):
            return None
        return names.setdefault((role, engine, traits, table.mounts and mount_of(name)), name)

    return set_of
