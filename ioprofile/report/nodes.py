"""The factors of nodes and of tasks, as records and as tables."""

from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from ioprofile.history.record import DEVICE_CLASSES, TaskRecord
from ioprofile.node.factors import Factors, profiled, time_by_resource
from ioprofile.node.profile import Node
from ioprofile.node.tiers import RESOURCES, Standing
from ioprofile.report.tables import NOTHING, Column, write_table

Row = dict[str, Any]

_PARTS = ("cpu", *DEVICE_CLASSES, "other")
NODE_COLUMNS = ("node", "tier", "factor", *(f"{resource}_factor" for resource in RESOURCES.values()))
TASK_COLUMNS = ("task", "node", "factor", "basis", "profiled_runs", *(f"{part}_share" for part in _PARTS))


def node_row(standing: Standing) -> Row:
    factors = map(standing.factors.get, ("overall", *RESOURCES.values()))
    return dict(zip(NODE_COLUMNS, (standing.node.name, standing.tier, *factors), strict=True))


def task_rows(
    records: Sequence[TaskRecord], nodes: Sequence[Node], shown: Sequence[Node], reference: Node, factors: Factors
) -> Iterator[Row]:
    names = {node.name for node in nodes}
    tasks: dict[str, list[TaskRecord]] = {task: [] for task in sorted({run.task for run in records})}
    for run in profiled(records, names):
        tasks[run.task].append(run)
    for task, runs in tasks.items():
        seconds = dict.fromkeys(_PARTS, 0.0)
        for run in runs:
            for part, spent in time_by_resource(run).items():
                seconds[part] += spent
        total = sum(seconds.values())
        shares = [seconds[part] / total if total else None for part in _PARTS]
        for node in shown:
            value, basis = factors.of_task(runs, reference, node) or (None, None)
            yield dict(zip(TASK_COLUMNS, (task, node.name, value, basis, len(runs), *shares), strict=True))


def write_factors(stream: TextIO, reference: str, nodes: Sequence[Row], tasks: Sequence[Row]) -> None:
    _write(stream, NODE_COLUMNS, nodes)
    if tasks:
        stream.write("\n")
        _write(stream, [key for key in TASK_COLUMNS if key != "profiled_runs"], tasks)
    stream.write(
        f"\nA factor is time on the node over time on {reference}: above 1 is slower. Tier 1 is the fastest.\n"
    )


def _write(stream: TextIO, keys: Sequence[str], rows: Sequence[Row]) -> None:
    keys = [key for key in keys if key == "factor" or any(row[key] for row in rows)]
    columns = [
        Column(key.removesuffix("_factor").removesuffix("_share"), key not in ("node", "task", "basis")) for key in keys
    ]
    write_table(stream, columns, [[_cell(key, row[key]) for key in keys] for row in rows])


def _cell(key: str, value: Any) -> str:
    if value is None:
        return NOTHING
    if key.endswith("factor"):
        return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"
    return f"{value:.0%}" if key.endswith("_share") else str(value)
