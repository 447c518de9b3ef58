"""Run one command, and make the record of it."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ioprofile.aggregate.coverage import coverage_notes
from ioprofile.aggregate.reader import StreamReader
from ioprofile.aggregate.table import CallsTable, Query
from ioprofile.collectors import loop
from ioprofile.collectors.base import Options
from ioprofile.collectors.choose import choose
from ioprofile.collectors.kept import KeptFile
from ioprofile.errors import CaptureError, InputError, IoprofileError
from ioprofile.history.input_size import Inputs
from ioprofile.history.record import TaskRecord
from ioprofile.history.store import append_record, check_appendable
from ioprofile.node.name import node_name
from ioprofile.notes import Notes
from ioprofile.recorder.io_classes import QUERY, Counters, IoProfile, from_calls
from ioprofile.recorder.sampled import from_samples, has_missed_the_waits
from ioprofile.system.launch import Launch
from ioprofile.system.usage import Meter, Usage
from ioprofile.text import counted, human_bytes, human_seconds

# After a signal, measuring the inputs may take this long. A scheduler's SIGKILL is not far behind.
_GRACE_SECONDS = 2
_UNEXPLAINED_BYTES = 1 << 20
_BLOCK_BYTES = 512


class Tap(NamedTuple):
    """A second use of the same capture. `feed` is never called if no collector ran."""

    options: Options
    feed: Callable[[bytes], None]
    # This opens the file that keeps the capture.
    keep: Callable[[], KeptFile | None] = lambda: None
    shows_table: bool = False  # The table then comes with the capture's notes.


def record_task(
    history: str,
    command: Sequence[str],
    task: str,
    notes: Notes,
    *,
    node: str | None = None,
    inputs: Sequence[str] = (),
    input_bytes: float | None = None,
    collector: str = "auto",
    options: Options,
    query: Query | None = None,
    keep: Callable[[], KeptFile | None] = lambda: None,
) -> tuple[TaskRecord, CallsTable | None]:
    """Run the command and append its record.

    With `query`, also return that table of the same capture.
    """
    check_appendable(history)
    reader = StreamReader(query or Query())
    is_captured = False

    def feed(piece: bytes) -> None:
        nonlocal is_captured
        is_captured = True
        if query:
            reader.feed(piece)

    tap = Tap(options, feed, keep, shows_table=query is not None)
    record = run_task(command, task, notes, node=node, inputs=inputs, collector=collector, tap=tap)
    if input_bytes is not None:
        record = record._replace(input_bytes=input_bytes)
    # By this id, the reader joins the record with Slurm's verdict on a job that it killed.
    record = record._replace(id=os.environ.get("SLURM_JOB_ID") or None)
    cpu = None
    if record.runtime_s is not None:
        cpu = round(record.runtime_s * (record.cpu_percent or 0) / 100, 6)
    try:
        append_record(history, record, notes, cpu_s=cpu)
    except IoprofileError:
        # The figures may have taken hours to measure, so they must not be lost with the record.
        notes.append(summary(record))
        raise
    return record, reader.finish() if query and is_captured else None


def run_task(
    command: Sequence[str],
    task: str,
    notes: Notes,
    *,
    node: str | None = None,
    inputs: Sequence[str] = (),
    collector: str = "auto",
    tap: Tap | None = None,
) -> TaskRecord:
    """Return the record of one run, even a failed one. Raise if the command cannot start."""
    with Inputs(inputs) as listed:
        launch = Launch(list(command))
        with loop.catching(loop.ENDING_SIGNALS, also=launch.pass_on) as caught:
            meter = Meter(launch)
            try:
                table = _capture(launch, meter, collector, tap, caught, notes)
                is_whole = not launch.process.is_running()
            finally:
                meter.join()
                status = launch.wait()
            succeeded = status == 0 and not caught
            has_calls = table is not None and table.coverage.collector != "sample"
            rows = table.rows if table and has_calls else []
            usage = meter.usage({row.filename for row in rows if row.direction == "write" and row.bytes})
            input_bytes = _input_bytes(listed, caught, notes) if inputs else None
    source, profile = _profile(table, _counters(launch, usage), is_whole, notes)
    if table and table.coverage.is_sampled and not (tap and tap.shows_table):
        notes.extend(table.coverage.notes)
    read, written = usage.io.get("rchar"), usage.io.get("wchar")
    if source == "ebpf":
        read = sum(row.bytes for row in rows if row.direction == "read")
        written = sum(row.bytes for row in rows if row.direction == "write")
    is_slowed = collector == "strace"
    notes.extend(_limits(usage, is_slowed, knows_files=has_calls))
    return TaskRecord(
        task=task,
        node=node_name(node),
        input_bytes=input_bytes,
        runtime_s=None if is_slowed else round(usage.wall_seconds, 6),
        peak_memory_bytes=usage.peak_memory_bytes,
        cpu_percent=None if is_slowed else round(100 * usage.cpu_seconds / usage.wall_seconds, 3),
        disk_bytes=usage.disk_bytes,
        read_bytes=read,
        written_bytes=written,
        succeeded=succeeded,
        exit_status=status,
        started=round(usage.started, 3),
        io=profile.io if profile else None,
        io_source=source,
        waits=profile.waits if profile else None,
    )


def summary(record: TaskRecord) -> str:
    outcome = "" if record.succeeded else f" failed (exit {record.exit_status})"
    figures: list[tuple[str, float | None, Callable[[float], str]]] = [
        ("wall", record.runtime_s, human_seconds),
        ("CPU", record.cpu_percent, "{:.0f}%".format),
        ("memory", record.peak_memory_bytes, human_bytes),
        ("disk", record.disk_bytes, human_bytes),
        ("input", record.input_bytes, human_bytes),
        ("read", record.read_bytes, human_bytes),
        ("written", record.written_bytes, human_bytes),
    ]
    known = ", ".join(f"{name} {show(value)}" for name, value, show in figures if value is not None)
    return f"{record.task} on {record.node}{outcome}: {known}"


def _capture(
    launch: Launch, meter: Meter, name: str, tap: Tap | None, caught: list[int], notes: Notes
) -> CallsTable | None:
    """Release the command, and capture its I/O until it ends.

    Without eBPF, `auto` takes samples, because any other tracer would change the runtime. Return
    None if not even that works.
    """
    reader = StreamReader(QUERY)
    wanted = tap.options if tap else Options(threads=False)
    is_attached = False

    def feed(piece: bytes) -> None:
        reader.feed(piece)
        if tap:
            tap.feed(piece)

    @contextlib.contextmanager
    def release() -> Iterator[Callable[[float], None]]:
        nonlocal is_attached
        is_attached = True
        meter.release()
        yield lambda elapsed: None

    failures: list[CaptureError] = []

    def pass_over(error: CaptureError) -> None:
        if is_attached or name != "auto":
            raise error
        failures.append(error)

    for candidate in ("ebpf", "sample") if name == "auto" else (name,):
        try:
            collector = choose(candidate)
        except CaptureError as error:
            pass_over(error)
            continue
        options = replace(wanted, histograms=True, waits=wanted.waits or candidate in ("ebpf", "sample"))
        # A collector that fails to start leaves this file empty, and then it is removed.
        kept = tap.keep() if tap else None
        try:
            loop.stream(
                collector,
                launch.process,
                options,
                feed,
                kept=kept,
                seconds=math.inf,
                caught=caught,
                while_attached=release(),
                notes=notes,
            )
        except CaptureError as error:
            pass_over(error)
            continue
        if failures:
            notes.append(
                f"the I/O profile comes from /proc and rusage, not eBPF ({failures[0].cause}; see ioprofile doctor)"
            )
        return reader.finish()
    notes.append(f"the record has no I/O profile, and there is no table or capture ({failures[-1].cause})")
    meter.release()
    return None


def _counters(launch: Launch, usage: Usage) -> Counters:
    """Gather the kernel's counters. Where /proc/PID/io cannot be read, rusage stands in."""
    spent, io = launch.rusage, usage.io
    return Counters(
        sleeps=spent.ru_nvcsw,
        device_read_bytes=io.get("read_bytes", spent.ru_inblock * _BLOCK_BYTES),
        dirtied_bytes=max(
            0, io.get("write_bytes", spent.ru_oublock * _BLOCK_BYTES) - io.get("cancelled_write_bytes", 0)
        ),
        read_calls=io.get("syscr", spent.ru_nvcsw) + spent.ru_majflt,
        write_calls=io.get("syscw", spent.ru_nvcsw),
        read_bytes=io.get("rchar", 0),
        written_bytes=io.get("wchar", 0),
    )


def _profile(
    table: CallsTable | None, counters: Counters, is_whole: bool, notes: Notes
) -> tuple[str | None, IoProfile | None]:
    """Return the profile's source and the profile."""
    if table is None:
        return None, None
    coverage = table.coverage
    if coverage.collector not in ("ebpf", "sample"):
        notes.append("the record has no I/O profile, which only the ebpf and sample collectors give")
        return None, None
    if not is_whole or coverage.partial:
        notes.append("the record has no I/O profile, because the capture ended before the task did")
        return None, None
    if coverage.collector == "sample":
        if has_missed_the_waits(table, counters):
            notes.append(
                "the record has no I/O profile, because no sample caught any of the task's many brief waits: "
                "record a longer run, or use --collector ebpf"
            )
            return None, None
        if coverage.unseen:
            notes.append(
                f"samples miss the waits for {' and '.join(coverage.unseen)}, so the profile has only their bytes"
            )
        return "sample", from_samples(table, counters)
    if coverage.events_lost or coverage.calls_half_seen or coverage.unseen:
        notes.append("the capture missed some of the task's I/O, so its calls count only as samples of it")
        notes.extend(coverage_notes(coverage))
        return "sample", from_samples(table, counters)
    if any(row.direction and row.bytes and row.device_bytes is None for row in table.rows):
        notes.append(
            "buffered io_uring and libaio requests count as cached: whether they reached the device is not known"
        )
    return "ebpf", from_calls(table, counters)


def _input_bytes(inputs: Inputs, caught: list[int], notes: Notes) -> int | None:
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        return inputs.size(give_up=lambda: bool(caught) and time.monotonic() > deadline)
    except InputError as error:
        notes.append(f"the record has no input size: {error}")
        return None


def _limits(usage: Usage, is_slowed: bool, knows_files: bool) -> Iterator[str]:
    if is_slowed:
        yield "strace slows the task, so the record has no runtime or CPU time: leave out --collector to get them"
    if usage.left_running:
        yield f"the command left {counted(usage.left_running, 'descendant')} running, whose later work is not recorded"
    kept = usage.io.get("write_bytes", 0) - usage.io.get("cancelled_write_bytes", 0)
    if not knows_files and kept > 1.5 * usage.disk_bytes + _UNEXPLAINED_BYTES:
        yield (
            f"disk_bytes may be too low: the task wrote {human_bytes(kept)}, either over the same data "
            "or to files that were open too briefly to be seen"
        )
