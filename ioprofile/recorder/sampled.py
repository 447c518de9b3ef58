"""A task's I/O profile without privilege.

The kernel's counters say exactly how many bytes reached a device and how often the task slept.
Samples say only what kind of call it slept in, and so how to share those counts out.
"""

from collections import defaultdict

from ioprofile.aggregate.table import WAITS, CallsTable, Row
from ioprofile.history.record import IoClass, Wait
from ioprofile.recorder.io_classes import PAGE, Counters, IoProfile
from ioprofile.system.syscalls import family_of

# Requests up to this size count as random, since their cost is per operation and not per byte.
_SMALL_REQUEST = 64 * 1024
# A sync of one page sleeps for that page, for the inode or the journal, and for a flush.
_SLEEPS_PER_SMALL_SYNC = 3
# A virtual machine's stolen time also passes for time blocked, but it makes no sleeps.
_MANY_SLEEPS = 50
_WRITERS = ("write", "sync", "writeback")


def from_samples(table: CallsTable, counters: Counters) -> IoProfile:
    seconds = _seconds_by_kind(table, counters)
    sleeps = _share_out_sleeps(seconds, counters)
    io = {
        "cache_read": IoClass(0, max(0, counters.read_bytes - counters.device_read_bytes), 0),
        "cache_write": IoClass(0, counters.written_bytes, 0),
    }
    waits = {"run_queue": Wait(0, round(sum(each.run_queue for each in table.times), 9))}

    def add(name: str, kind: str, moved: float) -> None:
        if moved or seconds[kind]:
            count, waited = round(sleeps.get(kind, 0)), round(seconds[kind], 9)
            io[name] = IoClass(count, round(moved), waited)
            waits[name] = Wait(count, waited)

    def add_transfers(direction: str, moved: float) -> None:
        is_small = moved <= _SMALL_REQUEST * sleeps[direction]
        add(f"random_{direction}" if is_small else f"sequential_{direction}", direction, moved)

    # The dirtied bytes are shared among the kinds of wait by their time. If the task never waited,
    # the kernel wrote them back later.
    writing = sum(seconds[kind] for kind in _WRITERS)
    written = {kind: counters.dirtied_bytes * seconds[kind] / (writing or 1) for kind in _WRITERS}
    if not writing:
        written["writeback"] = counters.dirtied_bytes
    add_transfers("read", counters.device_read_bytes)
    add_transfers("write", written["write"])
    add("sync", "sync", written["sync"])
    add("writeback", "writeback", written["writeback"])
    add("metadata", "metadata", 0)
    add("remote", "remote", 0)
    return IoProfile(io, waits)


def has_missed_the_waits(table: CallsTable, counters: Counters) -> bool:
    """Whether the task may have waited for its writes in many sleeps, of which no sample caught one.

    A profile would then say that the disk's speed does not matter to it. The waits for reads need no
    sample, since the counters give them.
    """
    seconds = _seconds_by_kind(table, counters)
    if not table.unplaced_seconds or not counters.dirtied_bytes or any(seconds[kind] for kind in _WRITERS):
        return False
    return counters.sleeps - counters.device_read_bytes / PAGE >= _MANY_SLEEPS


def _seconds_by_kind(table: CallsTable, counters: Counters) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for row in table.rows:
        if kind := _kind_of(row):
            seconds[kind] += _blocked_seconds(row)
    # The kind is unknown for a copy, which both reads and writes, and where Yama hides the call.
    # Such time is split by the bytes that the counters show.
    unknown = seconds.pop("unknown", 0)
    moved = counters.device_read_bytes + counters.dirtied_bytes
    read_share = counters.device_read_bytes / moved if moved else 0
    seconds["read"] += unknown * read_share
    seconds["sync"] += unknown * (1 - read_share)
    return seconds


def _blocked_seconds(row: Row) -> float:
    """Return a row's time off the CPU.

    A sampled row is all waiting, but a row of an incomplete eBPF capture includes time on a CPU.
    """
    if row.waits is None:
        return row.seconds or 0
    return sum(seconds for cause, seconds in zip(WAITS, row.waits, strict=True) if cause not in ("cpu", "run_queue"))


def _kind_of(row: Row) -> str | None:
    """Return the kind of wait, or None for one that no faster disk would shorten."""
    cause = WAITS[row.waits.index(max(row.waits))] if row.waits else None
    family = family_of(row.call)
    if family in ("lock", "fcntl") or cause == "lock":
        return None
    if cause == "remote":
        return "remote"
    if family == "write" and cause == "throttle":
        return "writeback"
    if family in ("read", "write", "sync"):
        return family
    if family == "other":
        return row.direction or "unknown"
    return "metadata"


def _share_out_sleeps(seconds: dict[str, float], counters: Counters) -> dict[str, float]:
    """Divide the task's sleeps among the kinds of wait, by their time.

    A task also sleeps on pipes and timers, so each share is limited by the bytes that moved.
    """
    pages_read, pages_written = counters.device_read_bytes / PAGE, counters.dirtied_bytes / PAGE
    most = {
        "read": min(pages_read, counters.read_calls),
        "write": min(pages_written, counters.write_calls),
        "sync": _SLEEPS_PER_SMALL_SYNC * pages_written,
        "metadata": pages_read,
        "remote": counters.sleeps,
    }
    waited = sum(seconds[kind] for kind in most)
    if not waited:
        # The waits were too short for any sample, yet what was read from the device was waited for.
        return dict.fromkeys(most, 0.0) | {"read": min(counters.sleeps, most["read"])}
    return {kind: min(limit, counters.sleeps * seconds[kind] / waited) for kind, limit in most.items()}
