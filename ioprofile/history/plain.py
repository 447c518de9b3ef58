"""A history as a plain table, with a row for each run."""

from collections.abc import Sequence
from typing import Any

from ioprofile.history.record import History, TaskRecord
from ioprofile.tabular import Table, parse_table

_FIGURES = {
    "input_bytes": Table.amounts,
    "runtime_s": Table.durations,
    "peak_memory_bytes": Table.amounts,
    "cpu_percent": Table.numbers,
    "disk_bytes": Table.amounts,
    "read_bytes": Table.amounts,
    "written_bytes": Table.amounts,
    "requested_cpus": Table.numbers,
    "requested_memory_bytes": Table.amounts,
    "requested_disk_bytes": Table.amounts,
    "requested_seconds": Table.durations,
}
_COLUMNS = ("task", "node", *_FIGURES, "status", "exit_status", "id")
_SUCCESS = {"", "0", "ok", "success", "successful", "succeeded", "complete", "completed", "done", "cached"}
_FAILURE = {
    "failed",
    "failure",
    "error",
    "aborted",
    "killed",
    "cancelled",
    "canceled",
    "timeout",
    "oom",
    "out_of_memory",
}


def parse_plain(text: str, label: str) -> History:
    table = parse_table(text, label, _COLUMNS)
    table.require("task")
    if not any(name in table for name in _FIGURES):
        table.require("runtime_s")
    table.note_unused(_COLUMNS)
    problems = table.problems = {}
    columns: dict[str, Sequence[Any]] = {name: read(table, name) for name, read in _FIGURES.items()}
    columns |= {name: [cell or None for cell in table.texts(name)] for name in ("task", "node", "id")}
    columns["exit_status"], columns["succeeded"] = _outcomes(table, problems)
    for row, task in enumerate(columns["task"]):
        if not task:
            problems[row] = f"{table.where(row)}: it names no task"
    defaults = TaskRecord._field_defaults
    rows = zip(
        *(columns[name] if name in columns else [defaults[name]] * len(table) for name in TaskRecord._fields),
        strict=True,
    )
    records = [TaskRecord._make(fields) for row, fields in enumerate(rows) if row not in problems]
    return History(records, [problems[row] for row in sorted(problems)], table.notes)


def _outcomes(table: Table, problems: dict[int, str]) -> tuple[list[int | None], list[bool]]:
    codes: list[int | None] = []
    succeeded = []
    for row, (status, code) in enumerate(zip(table.texts("status"), table.texts("exit_status"), strict=True)):
        word = status.lower()
        if word not in _SUCCESS and word not in _FAILURE and not word.isdecimal():
            problems.setdefault(row, f"{table.where(row)}: the status {status[:40]!r} is neither completed nor failed")
        try:
            codes.append(None if code in ("", "-") else int(code.removesuffix(".0")))
        except ValueError:
            codes.append(None)
            problems.setdefault(row, f"{table.where(row)}: the exit_status {code[:40]!r} is no whole number")
        succeeded.append(word in _SUCCESS and not codes[-1])
    return codes, succeeded
