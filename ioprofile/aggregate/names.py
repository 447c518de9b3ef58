"""Give rows the names of their processes."""

from collections.abc import Sequence

from ioprofile.aggregate.columns import changed_rows
from ioprofile.aggregate.table import CallsTable, Detail, Query, Row, Task, changed_batches


def name_rows(table: CallsTable, query: Query) -> CallsTable:
    """Give each row that has no name the last name of its process.

    The strace scanner knows only PIDs, and a collector may learn a name after the first rows.
    """
    if all(detail == detail.by_number for detail in query.folds):
        return table
    processes = {task.process: task for task in table.tasks.values()}
    table.rows = _named(table.rows, query.detail, processes)
    table.also = {detail: _named(rows, detail, processes) for detail, rows in table.also.items()}
    table.spooled = changed_batches(table.spooled, lambda rows: _named(rows, query.folds[-1], processes))
    return table


def _named(rows: Sequence[Row], detail: Detail, processes: dict[int, Task]) -> Sequence[Row]:
    if detail == detail.by_number:
        return rows
    commands, cgroups = Detail.COMMANDS in detail, Detail.CGROUPS in detail
    threads = Detail.THREADS in detail

    def named(process: int | None, thread: int | None, command: str | None, cgroup: str | None) -> tuple[object, ...]:
        task = processes.get(process or 0)
        if task and commands and command is None:
            command = task.command
        if task and cgroups and cgroup is None:
            cgroup = task.cgroup
        if not threads and process is not None:
            process = thread = None
        return process, thread, command, cgroup

    return changed_rows(rows, ("process", "thread", "command", "cgroup"), named)
