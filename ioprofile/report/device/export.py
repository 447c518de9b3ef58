"""Device rows for other tools: the long table, folded stacks, and the counters of a timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import TextIO

from ioprofile.aggregate.device.table import DeviceRow, DeviceTable
from ioprofile.analysis.device.pivot import DevicePivot, sum_of
from ioprofile.analysis.objects import Objects
from ioprofile.analysis.roles import Roles
from ioprofile.clock import iso_time
from ioprofile.report.device.records import sums_record
from ioprofile.report.device.text import key_labels, own_keys
from ioprofile.report.folded import folded
from ioprofile.text import visible

FOLDED_GROUPS = "command,filename"
_KEYS = ("device", "filename", "process", "command", "cgroup", "direction", "cause", "interval")
# The types are fixed, so that a column of unknowns is still numeric and exports can be joined.
TYPES = dict.fromkeys(_KEYS, "string") | {
    "process": "int64",
    "interval": "double",
    "count": "uint64",
    "bytes": "uint64",
    "seconds": "double",
    "queue_seconds": "double",
    "device_seconds": "double",
    "timed": "uint64",
    "role": "string",
    "object": "string",
    "clock": "string",
}
_NAMES_WITH_COUNTERS = 10


def long_records(
    table: DeviceTable, clock: float | None, roles: Roles, objects: Objects
) -> Iterator[dict[str, object]]:
    role_of, object_of, clock_of = cache(roles.role_of), cache(objects.object_of), cache(iso_time)
    for row in table.detailed_rows():
        record = {key: getattr(row, key) for key in _KEYS} | sums_record(sum_of([row]))
        record |= dict.fromkeys(("role", "object", "clock"))
        if row.filename is not None:
            record |= {"role": role_of(row.filename), "object": object_of(row.filename)}
        if clock is not None and row.interval is not None:
            record["clock"] = clock_of(clock + row.interval)
        yield record


def write_device_folded(stream: TextIO, result: DevicePivot) -> None:
    """Write folded stacks whose frames are the view's keys, the direction and the cause.

    The weights are nanoseconds, requests or bytes.
    """
    view = result.view
    scale = 1e9 if view.cell == "times" else 1
    weights: Counter[str] = Counter()
    for line in result.lines:
        labels = key_labels(view, line.key)
        frames = [*(labels[key] for key in own_keys(view)), line.direction, line.cause]
        weights[folded(frames)] += round((line.sums.value(view.cell) or 0) * scale)
    stream.writelines(f"{frames} {weight}\n" for frames, weight in sorted(weights.items()) if weight)


def timeline_counters(table: DeviceTable) -> dict[str, dict[float, float]]:
    """For each counter's name, its value in each second."""
    counters: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(int))
    for each in table.counters:
        if each.seconds and each.interval is not None:
            busy = min(100.0, 100 * each.busy_seconds / each.seconds)
            counters[f"{visible(table.devices[each.device])} busy %"][each.interval] = busy
    for stall in table.pressure:
        if stall.seconds and stall.interval is not None:
            counters["I/O pressure %"][stall.interval] = min(100.0, 100 * stall.some_seconds / stall.seconds)
    busiest = {key: _busiest(table, key) for key in ("command", "filename")}
    for row in filter(_moves_data, table.detailed_rows()):
        label = visible(table.devices[row.device])
        counters[f"{label} {row.direction} bytes/s: {row.cause}"][row.interval or 0] += row.bytes
        for key, word in (("command", "by"), ("filename", "for")):
            if (name := getattr(row, key)) in busiest[key]:
                counters[f"device bytes/s {word} {visible(name)}"][row.interval or 0] += row.bytes
    return counters


def _moves_data(row: DeviceRow) -> bool:
    return row.direction in ("read", "write") and row.bytes > 0


def _busiest(table: DeviceTable, key: str) -> set[str | None]:
    moved: Counter[str | None] = Counter()
    for row in filter(_moves_data, table.rows):
        moved[getattr(row, key)] += row.bytes
    return {name for name, _ in moved.most_common(_NAMES_WITH_COUNTERS)} - {None}
