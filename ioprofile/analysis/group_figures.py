"""Compute a view's figures for very many groups, a column at a time.

They equal what `View.value` gives for the `Totals` of the same rows, but need no object for each
cell. They are floats, so a group's sum is exact up to 8 PiB.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ioprofile.aggregate.columns import Coded, ColumnRows
from ioprofile.aggregate.table import Row

AMOUNTS = {"times": "seconds", "count": "count", "sizes": "bytes"}
_BUCKETS = {"times": "latency_bucket", "sizes": "size_bucket"}

Figures = NDArray[np.float64]
Indexes = NDArray[np.intp]


class GroupFigures:
    """Groups are identified by the codes of their keys. An unknown figure is NaN."""

    def __init__(self, rows: ColumnRows, keys: Coded, cell: str, aggregate: str, share: float | None) -> None:
        """`keys` has the key of each row. `share` is the quantile, if the aggregate is one."""
        self._rows, self._keys = rows, keys.values
        self._cell, self._aggregate, self._share = cell, aggregate, share
        self._group_of_row = _as_array(keys.codes)
        self._call_of_row = _as_array(rows.numbers("call"))
        self._amounts = self._column(AMOUNTS[cell])
        self._rows_in_group = np.bincount(self._group_of_row, minlength=len(self._keys))
        self.groups = np.flatnonzero(self._rows_in_group)
        self.totals = self._figures(slice(None))

    def keys(self, groups: Indexes) -> Iterator[Any]:
        return map(self._keys.__getitem__, groups.data)

    @cached_property
    def largest_first(self) -> Indexes:
        """The groups from largest to smallest, with ties in order of name."""
        by_name = self.groups[order_of(list(map(str, self.keys(self.groups))))]
        return by_name[np.argsort(-np.nan_to_num(self.totals[by_name]), kind="stable")]

    def rows_of(self, groups: Indexes) -> Iterator[Row]:
        """Return the rows of these groups, one group after another."""
        order, ends = self._rows_by_group
        places = joined_ranges(ends[groups], self._rows_in_group[groups])
        return self._rows.at(order[places].tolist())

    @cached_property
    def _rows_by_group(self) -> tuple[Indexes, Indexes]:
        """The rows in order of group, and where each group's rows end among them."""
        return self._group_of_row.argsort(kind="stable"), self._rows_in_group.cumsum()

    def calls_of(self, groups: Indexes) -> set[str]:
        return {call for call in self._calls if self.has_call(call)[groups].any()}

    def of_call(self, call: str) -> Figures:
        return self._figures(np.isin(self._call_of_row, self._calls[call]))

    def has_call(self, call: str) -> NDArray[np.bool_]:
        """Which groups have a call. A figure of 0 does not tell."""
        has = np.zeros(len(self._keys), bool)
        has[self._group_of_row[np.isin(self._call_of_row, self._calls[call])]] = True
        return has

    def cache_shares(self) -> tuple[Figures, NDArray[np.bool_]] | None:
        """Return each group's `Totals.cache_share`, and whether it read anything.

        Return None if no share is known.
        """
        if all(amount is None for amount in self._rows.values("device_bytes")):
            return None
        moved, fetched = self._column("bytes"), self._column("device_bytes")
        is_read = np.fromiter((each == "read" for each in self._rows.values("direction")), bool, len(moved))
        is_read &= (moved > 0) | (fetched > 0)
        read, missed = (_sums(self._group_of_row[is_read], each[is_read], len(self._keys)) for each in (moved, fetched))
        shares = np.maximum(0, 1 - missed / np.where(read > 0, read, np.nan))
        return None if np.isnan(shares).all() else (shares, read > 0)

    def _column(self, field: str) -> Figures:
        """None becomes NaN, and so does each sum that it is part of."""
        return np.fromiter(self._rows.values(field), np.float64, len(self._rows))

    @cached_property
    def _calls(self) -> dict[str, list[int]]:
        """The numbers that stand for each call."""
        numbers = defaultdict(list)
        for number, call in self._rows.distinct("call").items():
            numbers[call].append(number)
        return numbers

    @cached_property
    def _counts(self) -> Figures:
        return self._column("count")

    @cached_property
    def _buckets(self) -> NDArray[np.int16]:
        """The rank of each row's bucket among all buckets, or -1 if it has none."""
        field = _BUCKETS[self._cell]
        in_order = sorted(set(self._rows.distinct(field).values()) - {None})
        ranks = {None: -1} | {bucket: rank for rank, bucket in enumerate(in_order)}
        return np.fromiter(map(ranks.__getitem__, self._rows.values(field)), np.int16, len(self._rows))

    def _figures(self, chosen: slice | NDArray[np.bool_]) -> Figures:
        """Return each group's figure over the chosen rows."""
        groups, amounts, size = self._group_of_row[chosen], self._amounts[chosen], len(self._keys)
        if self._share is not None:
            return _quantiles(groups, self._buckets[chosen], self._counts[chosen], amounts, size, self._share)
        sums = _sums(groups, amounts, size)
        if self._aggregate == "sum":
            return sums
        return sums / np.maximum(_sums(groups, self._counts[chosen], size), 1)


def order_of(texts: list[str]) -> Indexes:
    return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.intp)


def joined_ranges(ends: Indexes, lengths: Indexes) -> Indexes:
    """Return the numbers of these ranges, one range after another."""
    numbers: Indexes = np.repeat(ends - lengths.cumsum(), lengths) + np.arange(lengths.sum())
    return numbers


def _as_array(numbers: Iterable[int]) -> Indexes:
    """A column is not copied, and keeps its narrow type."""
    return np.asarray(numbers) if isinstance(numbers, Sequence) else np.fromiter(numbers, np.intp)


def _sums(groups: Indexes, amounts: Figures, size: int) -> Figures:
    return np.bincount(groups, amounts, size).astype(np.float64, copy=False)


def _quantiles(
    groups: Indexes, buckets: NDArray[np.int16], counts: Figures, amounts: Figures, size: int, share: float
) -> Figures:
    """Return the mean of the bucket that holds each group's rank.

    The buckets are walked from the highest down. Rows whose bucket is unknown have -1.
    """
    is_known = buckets >= 0
    figures = np.zeros(size)
    figures[groups[~is_known]] = np.nan
    calls = _sums(groups[is_known], counts[is_known], size)
    to_pass = calls - np.maximum(1, np.ceil(np.round(share * calls, 6))) + 1
    order = buckets.argsort(kind="stable")
    for rows in reversed(np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1)):
        rows = rows[is_known[rows]]
        present, places = np.unique(groups[rows], return_inverse=True)
        count = _sums(places, counts[rows], len(present))
        means = _sums(places, np.nan_to_num(amounts[rows]), len(present)) / np.maximum(count, 1)
        is_open = to_pass[present] > 0
        figures[present[is_open]] = means[is_open]
        to_pass[present] -= count
    return figures
