"""What a capture leaves out, as notes that each end in a remedy."""

from ioprofile.aggregate.columns import values_of
from ioprofile.aggregate.table import CallsTable, Coverage, InFlight, Query
from ioprofile.text import counted, human_seconds

_LEFT_OUT_SHARE = 0.1
# A busy process is always in some call, so only a call that has lasted this long counts as stuck.
_STUCK_SECONDS = 0.5
_MAX_NAMED = 3
_UNSEEN = {
    "io_uring": "the process uses io_uring, and this capture cannot see those reads and writes",
    "mmap": "the process maps files with mmap, and this capture cannot see I/O through a mapping",
    "libaio": "the process uses libaio, and this capture cannot see some of those requests",
}


def no_times_note(consequence: str) -> str:
    return f"this log has no call times, so {consequence}: capture with strace -T to get them"


def coverage_notes(coverage: Coverage) -> list[str]:
    """Return a note for each gap in the capture, followed by the notes stored in the capture."""
    notes = []
    if coverage.samples is not None:
        notes.append(
            f"the times are statistical, from {counted(coverage.samples, 'sample')}, and cover only time blocked: "
            "--collector ebpf or strace also gives counts, bytes and calls that never block"
        )
    if coverage.partial:
        notes.append("the capture was cut off, so the figures cover only what came before: capture again for the rest")
    if coverage.lines_not_understood:
        lines = counted(coverage.lines_not_understood, "line")
        notes.append(f"{lines} not understood and left out: strace -o FILE keeps other text out of a log")
    if coverage.calls_without_file:
        calls = counted(coverage.calls_without_file, "call")
        notes.append(f"{calls} had no known file: see --all-fds, or capture with ioprofile -k or strace -y")
    if coverage.calls_unfinished:
        calls = counted(coverage.calls_unfinished, "call")
        notes.append(
            f"{calls} had not returned when the capture ended, and went uncounted: a longer capture may see the end"
        )
    if coverage.events_lost:
        events = counted(coverage.events_lost, "event")
        notes.append(
            f"{events} did not fit the collector's buffers, so figures may be too low and single calls missing: "
            "capture with less detail (no stacks, a higher --slower-than) or under less load"
        )
    if coverage.hooks_skipped:
        notes.append(
            f"the kernel skipped our hooks for system calls {counted(coverage.hooks_skipped, 'time')} on this "
            "machine, because it had preempted a task inside one, so up to that many calls are missing: "
            "run as root with CAP_SYS_ADMIN and CAP_SYS_NICE, or boot with preempt=none"
        )
    if coverage.calls_half_seen:
        calls = counted(coverage.calls_half_seen, "call")
        notes.append(f"the kernel showed only the entry or only the exit of {calls}, which went uncounted")
    remedy = "see `ioprofile doctor`" if coverage.collector == "ebpf" else "capture with --collector ebpf"
    for kind in coverage.unseen:
        gap = _UNSEEN.get(kind, f"the process uses {kind}, which this capture cannot see")
        notes.append(f"{gap}: {remedy}")
    return notes + coverage.notes


def table_notes(table: CallsTable, query: Query) -> list[str]:
    """Return the notes on all that a report leaves out. If it is empty, the reason is first."""
    missing_time = _stuck_notes(table) + _left_out_notes(table)
    notes = []
    if not table.rows and (query.is_filtered or not missing_time):
        notes.append(why_no_rows(query, table.coverage))
    return notes + missing_time + coverage_notes(table.coverage)


def _left_out_notes(table: CallsTable) -> list[str]:
    left_out = table.coverage.left_out
    seconds = sum(left_out.values())
    if not seconds:
        return []
    share = seconds / (seconds + sum(filter(None, values_of(table.rows, "seconds"))))
    if share < _LEFT_OUT_SHARE:
        return []
    longest = sorted(left_out, key=lambda call: -left_out[call])
    names = ", ".join(longest[:_MAX_NAMED])
    if len(longest) > _MAX_NAMED:
        names += f" and {len(longest) - _MAX_NAMED} more"
    return [
        f"calls that are left out by default ({names}) took {human_seconds(seconds)}, "
        f"{share:.0%} of the time in calls: add --call all to see them"
    ]


def _stuck_notes(table: CallsTable) -> list[str]:
    stuck = sorted((call for call in table.in_flight if call.seconds >= _STUCK_SECONDS), key=lambda call: -call.seconds)
    # A sampler counts a call's time while the call runs, so its rows already include stuck calls.
    absence = "" if table.coverage.is_sampled else ", and is in no row"
    notes = [f"{_described(call, table)}{absence}: see `ioprofile explain`" for call in stuck[:_MAX_NAMED]]
    if len(stuck) > _MAX_NAMED:
        notes.append(f"{len(stuck) - _MAX_NAMED:,} more had not returned: --format json lists all under in_flight")
    return notes


def _described(call: InFlight, table: CallsTable) -> str:
    task = table.tasks.get(call.thread)
    thread = f"thread {call.thread} ({task.label})" if task and task.label else f"thread {call.thread}"
    text = f"{call.call} on {call.filename or 'an unknown file'} by {thread}"
    text += f" had not returned after {human_seconds(call.seconds)}"
    if call.holder is not None:
        text += f", waiting for a lock that process {call.holder} holds"
    return text


def why_no_rows(query: Query, coverage: Coverage) -> str:
    """The likeliest reason that a table read with `query` is empty."""
    if coverage.partial and query.is_filtered:
        return "the part that was captured has no totals that match the filters"
    if coverage.partial:
        return "the part that was captured has no totals"
    if query.paths:
        return "no call matches the filters: --path takes names as the table has them, often with links resolved"
    if query.is_filtered:
        return "no call matches the filters"
    if coverage.is_sampled:
        return "no sample found a thread blocked on a file: `ioprofile explain` shows where the time went"
    return why_empty(query.all_fds)


def why_empty(all_fds: bool) -> str:
    """The note for a whole capture that has no rows."""
    if all_fds:
        return "no I/O calls were seen: capture for longer, or while the process is busy"
    return (
        "no calls on files were seen: capture while the process is busy, "
        "or add --all-fds for sockets, pipes and unknown descriptors"
    )
