"""Folded stacks, as flame graph tools read them."""

from collections import Counter
from collections.abc import Iterable
from typing import TextIO

from ioprofile.aggregate.table import CallsTable
from ioprofile.text import visible


def folded(frames: Iterable[str]) -> str:
    """One line, in which only the separators are semicolons."""
    return ";".join(visible(frame).replace(";", r"\x3b") for frame in frames)


def write_folded(stream: TextIO, table: CallsTable, cell: str) -> None:
    """Weights are whole nanoseconds, calls or bytes."""
    weights: Counter[tuple[str, ...]] = Counter()
    for row in table.rows:
        # The call comes last: flamegraph.pl would take the end of a name such as "copy 2" for a weight.
        frames = (*(row.stack or ["[unknown]"]), row.filename, row.call)
        weights[frames] += {"times": round((row.seconds or 0) * 1e9), "count": row.count, "sizes": row.bytes}[cell]
    stream.writelines(f"{folded(frames)} {weight}\n" for frames, weight in sorted(weights.items()) if weight)
