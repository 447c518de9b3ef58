"""The Python API: captures as pandas DataFrames."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any

import pandas as pd

from ioprofile.aggregate.device.table import DeviceTable
from ioprofile.aggregate.kinds import call_names
from ioprofile.aggregate.reader import read_named
from ioprofile.aggregate.table import WAITS, CallsTable, Coverage, Detail, Query, Row
from ioprofile.analysis.device.amplification import amplification_of
from ioprofile.analysis.device.pivot import DEFAULT_CELL, device_pivot, devices_in, require_device_view
from ioprofile.analysis.device.usage import device_notes
from ioprofile.analysis.ledger import PARTS, THREADS_FOLD, ledger_of
from ioprofile.analysis.objects import Objects, load_objects
from ioprofile.analysis.pivot import Pivot, Totals, View, folded_stack, pivot, require_answer
from ioprofile.errors import CannotAnswerError, UsageError
from ioprofile.report.device import records as device_records
from ioprofile.report.in_flight import in_flight_records
from ioprofile.report.ledger import account_record
from ioprofile.report.waits import WAIT_COLUMNS

# Arrow, which pandas prefers for text when it is installed, cannot hold a name with invalid bytes.
_TEXT = pd.StringDtype("python")
_INTEGER = pd.Int64Dtype()
_REAL = pd.Float64Dtype()
_KEYS = Detail.THREADS | Detail.STACKS | Detail.COMMANDS | Detail.CGROUPS
_BUCKETS = Detail.LATENCIES | Detail.SIZES
_COLUMNS: dict[str, Any] = {
    "process": _INTEGER,
    "thread": _INTEGER,
    "call": _TEXT,
    "direction": _TEXT,
    "filename": _TEXT,
    "errno": _TEXT,
    "count": _INTEGER,
    "bytes": _INTEGER,
    "seconds": _REAL,
    "device_bytes": _INTEGER,
    "stack": _TEXT,
    "command": _TEXT,
    "cgroup": _TEXT,
}
_CELLS: dict[str, Callable[[Row], object]] = {
    "stack": folded_stack,
    "count": attrgetter("counted"),
    "bytes": attrgetter("moved"),
}
_IN_FLIGHT_COLUMNS: dict[str, Any] = {
    "process": _INTEGER,
    "thread": _INTEGER,
    "call": _TEXT,
    "filename": _TEXT,
    "seconds": _REAL,
    "holder": _INTEGER,
    "wait": _TEXT,
    "before_capture": pd.BooleanDtype(),
    "command": _TEXT,
    "thread_name": _TEXT,
}
_SUM_COLUMNS: dict[str, Any] = {
    "direction": _TEXT,
    "cause": _TEXT,
    **dict.fromkeys(("count", "bytes"), _INTEGER),
    **dict.fromkeys(("seconds", "queue_seconds", "device_seconds"), _REAL),
    "timed": _INTEGER,
}
_AMPLIFICATION_COLUMNS = {"filename": _TEXT, "call_bytes": _INTEGER, "device_bytes": _INTEGER, "ratio": _REAL}
_USAGE_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("device", "label"), _TEXT),
    **dict.fromkeys(("seconds", "utilisation", "mean_in_flight"), _REAL),
    **dict.fromkeys(("kernel_requests", "kernel_read_bytes", "kernel_written_bytes"), _INTEGER),
    **dict.fromkeys(("read_bytes", "written_bytes"), _INTEGER),
}

_Path = str | os.PathLike[str]


class Capture:
    """The calls, or the requests to devices, of one or more captures. `read_capture` makes it."""

    def __init__(self, table: CallsTable, objects: Objects, has_every_call: bool) -> None:
        self._has_every_call = has_every_call
        self._table = table
        self._objects = objects

    def __repr__(self) -> str:
        if self._table.is_of_devices:
            requests = sum(row.count for row in self._devices().rows)
            return f"<Capture of {requests} requests, by {self.coverage.collector}>"
        if self.coverage.is_sampled:
            return f"<Capture of {self.coverage.samples} samples, by {self.coverage.collector}>"
        return f"<Capture of {sum(row.count for row in self._table.rows)} calls, by {self.coverage.collector}>"

    @property
    def coverage(self) -> Coverage:
        """How much of the target's I/O the rows stand for."""
        return self._table.coverage

    def to_frame(self) -> pd.DataFrame:
        """The long table.

        A row stands for `count` calls, keys may repeat, and what is unknown is <NA>.
        """
        self._require_calls()
        rows = list(self._table.rows)  # A large table would make its rows anew for each column.
        columns = {}
        for name, dtype in _COLUMNS.items():
            cell_of = _CELLS.get(name, attrgetter(name))
            columns[name] = pd.array([cell_of(row) for row in rows], dtype=dtype)
        tasks = [self._table.tasks.get(row.thread or 0) for row in rows]
        columns["thread_name"] = pd.array([task.name if task else None for task in tasks], dtype=_TEXT)
        object_of = cache(self._objects.object_of)
        columns["object"] = pd.array([object_of(row.filename) for row in rows], dtype=_TEXT)
        if self.coverage.has_waits:
            for index, name in enumerate(WAIT_COLUMNS):
                columns[name] = pd.array([row.waits[index] if row.waits else None for row in rows], dtype=_REAL)
        if self.coverage.is_sampled:
            columns["samples"] = pd.array([row.samples for row in rows], dtype=_INTEGER)
        return pd.DataFrame(columns)

    def pivot(
        self, *, group_by: str | Sequence[str] = "filename", cell: str = "times", aggregate: str = "sum"
    ) -> pd.DataFrame:
        """Return the table that the command prints, with the largest group first.

        It has a line for each group. The columns are `total` and then one for each call.
        """
        view = View(_joined(group_by), cell, aggregate, objects=self._objects)
        result = self._pivot(view)
        dtype: Any = _INTEGER if cell != "times" and aggregate == "sum" else _REAL
        # The sum of no calls is zero, but they have no average.
        absent = 0 if aggregate == "sum" else None

        def column(cells: Sequence[Totals | None]) -> Any:
            return pd.array([view.value(totals) if totals else absent for totals in cells], dtype=dtype)

        columns = {"total": column([group.total for group in result.groups])}
        columns |= {call: column([group.by_call.get(call) for group in result.groups]) for call in result.calls}
        return pd.DataFrame(columns, index=_index(result))

    def waits(self, *, group_by: str | Sequence[str] = "filename") -> pd.DataFrame:
        """Return what each group's calls waited for.

        The columns are `total` and then the seconds of each wait, which add up to it.
        """
        view = View(_joined(group_by), waits=True, objects=self._objects)
        result = self._pivot(view)
        totals = [group.total for group in result.groups]
        columns = {"total": pd.array([total.seconds for total in totals], dtype=_REAL)}
        for index, wait in enumerate(WAITS):
            columns[wait] = pd.array([total.waits[index] if total.waits else None for total in totals], dtype=_REAL)
        return pd.DataFrame(columns, index=_index(result))

    def in_flight(self) -> pd.DataFrame:
        """The calls that had not returned when the capture ended, oldest first.

        Their time is in no row, unless the capture is sampled.
        """
        return _frame(in_flight_records(self._table), _IN_FLIGHT_COLUMNS)

    def time(self) -> pd.DataFrame:
        """Return the time ledger, with a line for each kind of thread.

        The four parts of a line add up to `thread_seconds`.
        """
        ledger = ledger_of(self._table)
        if ledger is None:
            raise CannotAnswerError("this capture has no times of threads", "capture with ioprofile -k FILE")
        if ledger.is_estimated and not self._has_every_call:
            raise CannotAnswerError(
                "this capture's wait on files is derived from its calls, and some were left out",
                'read it with calls="all"',
            )
        types = {"kind": _TEXT, "threads": _INTEGER} | dict.fromkeys(("thread_seconds", *PARTS), _REAL)
        records = ({"kind": kind, **account_record(account)} for kind, account in ledger.by_kind.items())
        frame = _frame(records, types).set_index("kind")
        frame.attrs["estimated"] = ledger.is_estimated
        return frame

    def requests(self, *, group_by: str | Sequence[str] = "filename") -> pd.DataFrame:
        """Return what reached the devices, with the most bytes first.

        There is a row for each group, direction and cause.
        """
        view = View(_joined(group_by), DEFAULT_CELL, objects=self._objects)
        require_device_view(view, Query())
        table = self._devices()
        if not table.has_rows:
            raise CannotAnswerError(
                "this capture has only the counters of its devices", "capture with --collector ebpf"
            )
        types = {key: _INTEGER if key == "process" else _TEXT for key in device_records.key_columns(view)}
        types |= _SUM_COLUMNS
        frame = _frame(device_records.line_records(device_pivot(table, view, self._table.mounts)), types)
        frame.attrs["notes"] = device_notes(table, self.coverage)
        return frame

    def amplification(self) -> pd.DataFrame:
        """Return the write amplification of each file.

        It has the bytes that calls wrote, the bytes that reached the device, and their ratio.
        """
        records = device_records.amplification_records(amplification_of(self._devices()))
        return _frame(records, _AMPLIFICATION_COLUMNS).set_index("filename")

    def devices(self) -> pd.DataFrame:
        """Return each device's utilisation, and its traced bytes beside the kernel's count."""
        return _frame(device_records.usage_records(self._devices()), _USAGE_COLUMNS).set_index("device")

    def _devices(self) -> DeviceTable:
        return devices_in(self._table, Query())

    def _require_calls(self) -> None:
        if self._table.is_of_devices:
            raise CannotAnswerError("this capture is of devices, and has no calls", "use its requests()")

    def _pivot(self, view: View) -> Pivot:
        self._require_calls()
        table = self._table
        require_answer(table, view)
        if view.detail & _BUCKETS:
            table = replace(table, rows=table.also[_KEYS | _BUCKETS])
        result = pivot(table, view)
        return replace(result, groups=list(result.groups))  # Each column reads them all.


def _frame(records: Iterable[Mapping[str, Any]], types: dict[str, Any]) -> pd.DataFrame:
    rows = list(records)
    return pd.DataFrame({name: pd.array([row[name] for row in rows], dtype=dtype) for name, dtype in types.items()})


def _joined(names: str | Sequence[str]) -> str:
    return ",".join(names) if isinstance(names, list | tuple | set) else str(names)


def _index(result: Pivot) -> "pd.Index[Any]":
    """A level for each of the view's keys."""
    view = result.view
    if not view.keys:
        return pd.Index(["TOTAL"] * len(result.groups), dtype=_TEXT, name="all")
    levels = []
    for name in view.keys:
        parts = [view.fields(group.key)[name] for group in result.groups]
        levels.append(pd.Index(parts, dtype=_INTEGER if name in ("pid", "process") else _TEXT, name=name))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def read_capture(
    *paths: _Path,
    all_fds: bool = False,
    calls: str | Sequence[str] | None = None,
    objects: _Path | Sequence[_Path] = (),
) -> Capture:
    """Read captures or strace logs as one.

    A path may also be the prefix that `strace -ff -o` was given. `all_fds` adds sockets, pipes,
    terminals and unknown descriptors. `calls` names calls or families, or is "all". `objects` are
    mappings that name PostgreSQL's tables and indexes.
    """
    if not paths:
        raise UsageError("read_capture needs at least one path", "name a capture or a strace log")
    if isinstance(objects, str | os.PathLike):
        objects = [objects]
    # The notes of reading say only how the files were opened. What limits the answer is in the
    # coverage.
    mapping = load_objects([os.fsdecode(path) for path in objects], None, notes=[])
    wanted = tuple(call_names(_joined(calls))) if calls else ()
    query = Query(_KEYS, all_fds, also=(_KEYS | _BUCKETS, THREADS_FOLD), calls=wanted)
    table = read_named([os.fsdecode(path) for path in paths], query, notes=[])
    return Capture(table, mapping, has_every_call=not (query.names_calls or table.coverage.left_out))
