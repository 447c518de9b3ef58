"""The order of the changes between two large tables, found without an object for each change."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ioprofile.aggregate.columns import rows_at, values_of
from ioprofile.aggregate.table import CallsTable
from ioprofile.analysis.group_figures import AMOUNTS, joined_ranges
from ioprofile.analysis.pivot import Key, Totals, View, keys_of

_CELLS_AT_ONCE = 4096


class OrderedCells:
    """The cells of two tables, with the biggest change first and ties in order of key and call.

    A cell is one group and call. It is identified by a number that is made of the ranks of its key
    and its call.
    """

    def __init__(self, tables: Sequence[CallsTable], view: View, divisors: Sequence[float | None]) -> None:
        """A divisor is None if its table does not know the figure."""
        self._tables = tables
        keys: set[Key] = set()
        for table in tables:
            keys.update(keys_of(table, view))
        self._keys = sorted(keys, key=str)
        del keys
        self._calls = sorted({call for table in tables for call in values_of(table.rows, "call")})
        cells_of_rows = self._cells_of_rows(view)
        cells = np.concatenate(cells_of_rows)
        cells.sort()
        cells = cells[np.append(True, cells[1:] != cells[:-1])]
        change = np.zeros(len(cells))
        for sign, table, own, divisor in zip((-1, 1), tables, cells_of_rows, divisors, strict=True):
            # An unknown amount becomes NaN, and so does its change.
            amounts = np.fromiter(values_of(table.rows, AMOUNTS[view.cell]), np.float64, len(own))
            change += np.bincount(cells.searchsorted(own), amounts, len(cells)) / (sign * (divisor or np.nan))
        np.nan_to_num(change, copy=False)
        np.negative(np.abs(change, out=change), out=change)
        self._cells = cells[change.argsort(kind="stable")]
        self._row_orders = [own.argsort(kind="stable").astype(np.int32) for own in cells_of_rows]
        for own in cells_of_rows:
            own.sort()
        self._sorted_cells = cells_of_rows

    def __len__(self) -> int:
        return len(self._cells)

    def part(self, places: range) -> Iterator[tuple[Key, str, Totals, Totals]]:
        """The key, the call, and the totals before and after, of the cells at these places."""
        for start in range(0, len(places), _CELLS_AT_ONCE):
            cells = self._cells[places[start : start + _CELLS_AT_ONCE]]
            sides = zip(cells.tolist(), self._totals(0, cells), self._totals(1, cells), strict=True)
            for cell, before, after in sides:
                key, call = divmod(cell, len(self._calls))
                yield self._keys[key], self._calls[call], before, after

    def _cells_of_rows(self, view: View) -> list[NDArray[np.int64]]:
        starts = {key: rank * len(self._calls) for rank, key in enumerate(self._keys)}
        ranks = {call: rank for rank, call in enumerate(self._calls)}
        cells = []
        for table in self._tables:
            pairs = zip(keys_of(table, view), values_of(table.rows, "call"), strict=True)
            numbers = (starts[key] + ranks[call] for key, call in pairs)
            cells.append(np.fromiter(numbers, np.int64, len(table.rows)))
        return cells

    def _totals(self, side: int, cells: NDArray[np.int64]) -> Iterator[Totals]:
        ends = self._sorted_cells[side].searchsorted(cells, "right")
        lengths = ends - self._sorted_cells[side].searchsorted(cells, "left")
        rows = rows_at(self._tables[side].rows, self._row_orders[side][joined_ranges(ends, lengths)].tolist())
        for length in lengths.tolist():
            totals = Totals()
            for row in islice(rows, length):
                totals.add(row)
            yield totals
