"""The cells of a table of very many groups. Few figures differ, so each is spelled only once."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ioprofile.analysis.group_figures import Figures, Indexes, order_of
from ioprofile.report.tables import NOTHING

_LINES_AT_ONCE = 4096


class Cells(NamedTuple):
    """One column."""

    texts: NDArray[np.object_]
    of_line: Indexes  # These are indexes into `texts`.

    @classmethod
    def spelled(cls, figures: Figures, spell: Callable[[float], str]) -> "Cells":
        distinct, places = np.unique(figures, return_inverse=True)
        return cls(np.array(list(map(spell, distinct.tolist())), object), places.astype(np.int32))

    def only(self, is_shown: NDArray[np.bool_]) -> "Cells":
        """The other lines show that they have nothing."""
        return Cells(np.append(self.texts, NOTHING), np.where(is_shown, self.of_line, len(self.texts)))

    def at(self, lines: Indexes | slice = slice(None)) -> list[str]:
        texts: list[str] = self.texts[self.of_line[lines]].tolist()
        return texts

    def ranks(self, in_order: Callable[[Iterable[str]], list[str]]) -> Indexes:
        """Return the place that each line's text has among the distinct texts."""
        places = {text: place for place, text in enumerate(in_order(set(self.texts)))}
        # numpy sorts numbers of 16 bits several times faster than wider ones.
        return np.array([places[text] for text in self.texts], np.min_scalar_type(len(places)))[self.of_line]


def sorted_lines(
    columns: list[Cells], names: list[str], first_order: Callable[[Iterable[str]], list[str]]
) -> Iterator[str]:
    """Yield the lines in the order of their first cells. Ties go by the rest, in reverse."""
    first, *others = columns
    by_name = order_of(names)[::-1]
    keys = [first.ranks(first_order), *(column.ranks(partial(sorted, reverse=True)) for column in others)]
    order = by_name[np.lexsort([key[by_name] for key in reversed(keys)])]
    last = Cells(np.array(names, object), np.arange(len(names)))
    for start in range(0, len(order), _LINES_AT_ONCE):
        lines = order[start : start + _LINES_AT_ONCE]
        yield from map(" ".join, zip(*(column.at(lines) for column in (*columns, last)), strict=True))
