"""How large the reads and writes are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from ioprofile.aggregate.table import Row
from ioprofile.report.charts import Box, Chart, doubling_ticks, lower_edge, value_axis
from ioprofile.text import counted, human_bytes

_ALL = "All files"


def size_charts(rows: Iterable[Row], role_of: Callable[[str], str]) -> dict[str, list[Chart]]:
    """Chart the sizes of successful reads and writes, for all files and then for each role."""
    counts: defaultdict[str, defaultdict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for row in rows:
        if row.direction and row.size_bucket is not None and not row.errno:
            for name in {_ALL, role_of(row.filename)}:
                counts[name][row.direction][row.size_bucket.bit_length()] += row.count
    if not counts:
        return {}
    lengths = set().union(*counts[_ALL].values())
    bits = range(max(0, min(lengths) - 1), max(lengths) + 2)
    roles = sorted(counts.keys() - {_ALL})
    return {
        name: [_histogram(direction, sizes, bits) for direction, sizes in sorted(counts[name].items())]
        for name in [_ALL, *(roles if len(roles) > 1 else [])]
    }


def _histogram(direction: str, sizes: Counter[int], bits: range) -> Chart:
    top, ticks = value_axis(max(sizes.values()))
    chart = Chart(f"Size of {direction}s", f"size of a {direction}", "calls", doubling_ticks(bits, _size, 7), ticks)
    total, width = sum(sizes.values()), 1 / len(bits)
    for length, count in sorted(sizes.items()):
        x = (length - bits.start) * width
        span = f"{_size(lower_edge(length))} to under {_size(1 << length)}" if length > 1 else _size(length)
        tip = f"{span} · {counted(count, direction)} ({count / total:.1%})"
        chart.boxes += [Box(x, 0, width, count / top, direction), Box(x, 0, width, 1, "hover", tip)]
    return chart


def _size(amount: int) -> str:
    return human_bytes(amount).replace(".0 ", " ")
