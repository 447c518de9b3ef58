"""What a capture leaves out, as sentences that each end in a remedy."""

from ioprofile.aggregate.table import Coverage
from ioprofile.text import counted

_UNSEEN = {
    "io_uring": "the process uses io_uring, and this capture cannot see those reads and writes",
    "mmap": "the process maps files with mmap, and this capture cannot see I/O through a mapping",
    "libaio": "the process uses libaio, and this capture cannot see some of those requests",
}

NO_TIMES = "this log has no call times, so {consequence}: capture with strace -T to get them"


def coverage_notes(coverage: Coverage) -> list[str]:
    """Nothing for a capture that saw everything."""
    notes = []
    if coverage.partial:
        notes.append("the capture was cut off, so the figures cover only what came before: capture again for the rest")
    for count, noun, sentence in (
        (
            coverage.lines_not_understood,
            "line",
            "not understood and left out: strace -o FILE keeps other text out of a log",
        ),
        (
            coverage.calls_without_file,
            "call",
            "had no known file: see --all-fds, or capture with ioprofile -k or strace -y",
        ),
        (
            coverage.calls_unfinished,
            "call",
            "had not returned when the capture ended, and went uncounted: a longer capture may see the end",
        ),
        (
            coverage.events_lost,
            "event",
            "did not fit the collector's buffers, so figures may be too low and single calls missing: "
            "capture with less detail (no stacks, a higher --slower-than) or under less load",
        ),
    ):
        if count:
            notes.append(f"{counted(count, noun)} {sentence}")
    remedy = "see `ioprofile doctor`" if coverage.collector == "ebpf" else "capture with --collector ebpf"
    for kind in coverage.unseen:
        gap = _UNSEEN.get(kind, f"the process uses {kind}, which this capture cannot see")
        notes.append(f"{gap}: {remedy}")
    return notes + coverage.notes


def why_empty(all_fds: bool) -> str:
    """For a table without rows."""
    if all_fds:
        return "no I/O calls were seen: capture for longer, or while the process is busy"
    return (
        "no calls on files were seen: capture while the process is busy, "
        "or add --all-fds for sockets, pipes and unknown descriptors"
    )
