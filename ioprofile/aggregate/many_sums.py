"""Sums by key for millions of keys, in a tenth of the memory that a dict of tuples takes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ioprofile.aggregate.columns import Coded

_Numbers = NDArray[Any]


class ManySums:
    """Takes batches of sums. Those of equal keys are added up, and keys stay in their first order.

    A key is a tuple, and each of its parts is stored as a code. Every column has the narrowest
    type that holds it.
    """

    def __init__(self, key_parts: int, sums: int) -> None:
        self._codes: list[dict[Hashable, int]] = [defaultdict(count().__next__) for _ in range(key_parts)]
        self._keys: list[list[_Numbers]] = [[] for _ in range(key_parts)]
        self._sums: list[list[_Numbers]] = [[] for _ in range(sums)]
        self._totals = [0] * sums
        self._rows = 0
        self.distinct = 0  # There are at least this many keys.

    def add(self, batch: Mapping[Any, Sequence[int]]) -> None:
        for pieces, codes, parts in zip(self._keys, self._codes, _columns_of(batch, len(self._keys)), strict=True):
            # Most parts are the same in all keys, since a question needs few of them.
            if parts.count(parts[0]) == len(batch):
                pieces.append(_narrowed(np.full(len(batch), codes[parts[0]])))
            else:
                pieces.append(_narrowed(np.fromiter(map(codes.__getitem__, parts), np.uint32, len(batch))))
        for place, amounts in enumerate(_columns_of(batch.values(), len(self._sums))):
            total = sum(amounts)
            self._totals[place] += total
            wide = np.array(amounts, np.min_scalar_type(total)) if total else np.zeros(len(batch), np.uint8)
            self._sums[place].append(_narrowed(wide))
        self._rows += len(batch)
        # Waiting for the rows to double keeps the time of all these passes near that of the last.
        if self._rows > 2 * self.distinct:
            self._add_up()

    def columns(self) -> tuple[list[Coded], list[Sequence[int]]]:
        """Return a column for each part of the key, and each of the sums."""
        self._add_up()
        keys = [
            Coded(_as_sequence(numbers), list(codes)) for (numbers,), codes in zip(self._keys, self._codes, strict=True)
        ]
        return keys, [_as_sequence(numbers) for (numbers,) in self._sums]

    def _add_up(self) -> None:
        for pieces in (*self._keys, *self._sums):
            pieces[:] = [np.concatenate(pieces)]
        whole_keys = _one_number_each((numbers for (numbers,) in self._keys), map(len, self._codes), self._rows)
        order = whole_keys.argsort(kind="stable")
        whole_keys.sort()
        starts = np.flatnonzero(np.append(True, whole_keys[1:] != whole_keys[:-1]))
        del whole_keys
        if len(starts) < self._rows:
            by_age = order[starts].argsort()
            firsts = order[starts[by_age]]
            for pieces in self._keys:
                pieces[0] = pieces[0][firsts]
            for pieces, total in zip(self._sums, self._totals, strict=True):
                # No key's sum is larger than the total, so this type cannot overflow.
                sums = np.add.reduceat(pieces[0][order], starts, dtype=np.min_scalar_type(total))
                pieces[0] = _narrowed(sums[by_age])
        self._rows = self.distinct = len(starts)


def _columns_of(rows: Iterable[Sequence[Any]], width: int) -> Iterator[list[Any]]:
    """Like `zip(*rows)`, which is several times slower for many rows."""
    cells = list(chain.from_iterable(rows))
    return (cells[place::width] for place in range(width))


def _one_number_each(columns: Iterable[_Numbers], sizes: Iterable[int], rows: int) -> NDArray[np.int64]:
    """Number the rows so that only those with equal codes in all columns are equal."""
    numbers, bound = np.zeros(rows, np.int64), 1
    for codes, size in zip(columns, sizes, strict=True):
        if bound * size >= 1 << 63:
            numbers, bound = np.unique(numbers, return_inverse=True)[1], rows
        if size > 1:
            numbers *= size
            numbers += codes
            bound *= size
    return numbers


def _narrowed(numbers: _Numbers) -> _Numbers:
    return numbers.astype(np.min_scalar_type(numbers.max()), copy=False)


def _as_sequence(numbers: _Numbers) -> Sequence[int]:
    """A view gives Python's own integers. numpy keeps a sum of over 64 bits as such an object."""
    sequence: Sequence[int] = numbers.tolist() if numbers.dtype == object else numbers.data
    return sequence
