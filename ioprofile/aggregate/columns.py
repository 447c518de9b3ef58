"""The rows of a large table, kept as columns of numbers.

A row then takes a twentieth of the memory.
"""

import marshal
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, count, repeat
from math import isnan, nan
from operator import attrgetter
from typing import Any, NamedTuple, overload

from ioprofile.aggregate.table import WAITS, Row

# A table with fewer rows is a plain list.
MIN_ROWS = 50_000


class Column(NamedTuple):
    """One field of every row."""

    numbers: Sequence[Any]  # A single number stands for all rows.
    decode: Callable[[Any], Any] | None = None  # This is None if the numbers are the values.


class Coded(NamedTuple):
    """Many values, of which each distinct one is stored once."""

    codes: Sequence[int]  # These are indexes into `values`.
    values: list[Any]

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> "Coded":
        known: dict[Hashable, int] = defaultdict(count().__next__)
        codes = array("I", map(known.__getitem__, values))
        return cls(array("B", codes) if len(known) <= 256 else codes, list(known))

    def column(self, change: Callable[[Any], Any] | None = None) -> Column:
        values = list(map(change, self.values)) if change else self.values
        return Column([0] if len(values) == 1 else self.codes, values.__getitem__)


class ColumnRows(Sequence[Row]):
    """Builds each Row on demand, so two reads give equal rows but not the same objects."""

    def __init__(self, length: int, files: list[str], columns: dict[str, Column]) -> None:
        """The `filename` column holds indexes into `files`. A field without a column is None."""
        self.files = files
        self._length = length
        self._columns = columns

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        return self.at(None)

    def __reduce__(self) -> tuple[Any, ...]:
        """The columns' functions cannot be pickled, so a copy is a list."""
        return list, (), None, iter(self)

    @overload
    def __getitem__(self, place: int) -> Row: ...
    @overload
    def __getitem__(self, place: slice) -> list[Row]: ...
    def __getitem__(self, place: int | slice) -> Row | list[Row]:
        if isinstance(place, slice):
            return list(self.at(range(self._length)[place]))
        return next(self.at([range(self._length)[place]]))

    def at(self, places: Sequence[int] | None) -> Iterator[Row]:
        """The rows at these indexes, or all rows if `places` is None."""
        fields = (self.values(field, places) for field in Row._fields)
        return map(partial(tuple.__new__, Row), zip(*fields, strict=True))

    def values(self, field: str, places: Sequence[int] | None = None) -> Iterable[Any]:
        """One field of the rows at these indexes, or of all rows if `places` is None."""
        length = self._length if places is None else len(places)
        if field not in self._columns:
            return repeat(None, length)
        numbers, decode = self._columns[field]
        if len(numbers) == 1:
            return repeat(decode(numbers[0]) if decode else numbers[0], length)
        chosen = self.numbers(field, places)
        return map(decode, chosen) if decode else chosen

    def numbers(self, field: str, places: Sequence[int] | None = None) -> Iterable[int]:
        """The numbers that stand for one field's values."""
        numbers = self._columns[field].numbers
        if len(numbers) == 1:
            return repeat(numbers[0], self._length if places is None else len(places))
        return numbers if places is None else map(numbers.__getitem__, places)

    def file_of_each_row(self) -> Sequence[int]:
        """Return the index in `files` of each row's file.

        A name may appear there twice, as when a relative name became absolute. Its last index is
        then used.
        """
        numbers = self.numbers("filename")
        if len(set(self.files)) < len(self.files):
            places = {name: place for place, name in enumerate(self.files)}
            numbers = map(places.__getitem__, self.values("filename"))
        return numbers if isinstance(numbers, Sequence) else array("i", numbers)

    def replaced(self, columns: dict[str, Column]) -> "ColumnRows":
        return ColumnRows(self._length, self.files, self._columns | columns)

    def distinct(self, field: str) -> dict[int, Any]:
        """The value of each number that occurs in a field."""
        numbers, decode = self._columns[field]
        return {number: decode(number) if decode else number for number in set(numbers)}


def rows_at(rows: Sequence[Row], places: Sequence[int]) -> Iterator[Row]:
    if isinstance(rows, ColumnRows):
        return rows.at(places)
    return map(rows.__getitem__, places)


def values_of(rows: Sequence[Row], field: str) -> Iterable[Any]:
    if isinstance(rows, ColumnRows):
        return rows.values(field)
    return map(attrgetter(field), rows)


def changed_rows(rows: Sequence[Row], fields: Sequence[str], change: Callable[..., tuple[Any, ...]]) -> Sequence[Row]:
    """Replace some keys of each row, other than its file. `change` takes and returns their values."""
    keys = zip(*(values_of(rows, field) for field in fields), strict=True)
    if isinstance(rows, ColumnRows):
        codes, distinct = Coded.of(keys)
        by_field = zip(fields, zip(*(change(*key) for key in distinct), strict=True), strict=True)
        return rows.replaced({field: Coded(codes, list(values)).column() for field, values in by_field})

    @cache
    def changes(key: tuple[Any, ...]) -> dict[str, Any]:
        return {field: new for field, old, new in zip(fields, key, change(*key), strict=True) if new is not old}

    return [row._replace(**new) if (new := changes(key)) else row for row, key in zip(rows, keys, strict=True)]


def joined_rows(parts: Sequence[Sequence[Row]]) -> Sequence[Row]:
    """The rows of one part after another. They are columns if those of any part are."""
    if not any(isinstance(part, ColumnRows) for part in parts):
        return list(chain.from_iterable(parts))

    def values(field: str) -> Iterator[Any]:
        return chain.from_iterable(values_of(part, field) for part in parts)

    # Times seldom repeat, so codes would save nothing.
    coded = {field: Coded.of(values(field)) for field in Row._fields if field not in ("seconds", "waits")}
    columns = {field: each.column() for field, each in coded.items()}
    seconds = array("d", (nan if each is None else each for each in values("seconds")))
    columns["seconds"] = Column(seconds, lambda each: None if isnan(each) else each)
    if any(values("waits")):
        unknown = (nan,) * len(WAITS)
        waits = array("d", chain.from_iterable(each or unknown for each in values("waits")))
        columns["waits"] = Column(
            range(0, len(waits), len(WAITS)),
            lambda start: None if isnan(waits[start]) else tuple(waits[start : start + len(WAITS)]),
        )
    return ColumnRows(len(seconds), coded["filename"].values, columns)


@contextmanager
def put_away(rows: Sequence[Row]) -> Iterator[None]:
    """Compress a large table's file names to free memory while the table is not in use."""
    if not isinstance(rows, ColumnRows):
        yield
        return
    import zlib

    stored = zlib.compress(marshal.dumps(rows.files, 2), 1)
    rows.files.clear()
    try:
        yield
    finally:
        rows.files += marshal.loads(zlib.decompress(stored))
