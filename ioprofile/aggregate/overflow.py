"""Keeps the table of a whole host small, by joining the rows that took the least time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ioprofile.aggregate.device.table import OTHER_FILES, OTHER_PROCESSES

MAX_KEYS = 100_000
FILES_NOTE = (
    f"there were too many files to keep apart, so those with the least time are in {OTHER_FILES}, and a file "
    "that became busy later may have its first calls there: narrow the capture with --path"
)
PROCESSES_NOTE = (
    "there were too many processes to keep apart, so those with the least time have no number, and may be in "
    f"{OTHER_PROCESSES}: narrow a saved capture with --since and --until"
)
THREADS_NOTE = (
    "there were too many threads to remember, so those that ended first have lost their names under -g pid "
    f"and -g process, and are one thread of {OTHER_PROCESSES} in the ledger"
)
# These are indexes into the key and the sums of fold.py.
_PROCESS, _THREAD, _FILE, _COMMAND, _CGROUP = 0, 1, 3, 9, 10
_NANOSECONDS = 2

_Sums = dict[Any, Sequence[int]]

# Each way to make room maps the fields of the key that it gives up to their replacements, and has a
# note for the user.
_WAYS: tuple[tuple[dict[int, object], str], ...] = (
    ({_FILE: OTHER_FILES}, FILES_NOTE),
    ({_PROCESS: 0, _THREAD: 0}, PROCESSES_NOTE),
    ({_COMMAND: OTHER_PROCESSES, _CGROUP: None}, PROCESSES_NOTE),
)


def with_room(sums: _Sums, note: Callable[[str], None]) -> _Sums:
    """Merge rows until well under MAX_KEYS are left. No call is dropped, so totals stay exact."""
    # The part of the key with the most values has filled the table, so the others may stay exact.
    ways = sorted(_WAYS, key=lambda way: -len(set(map(itemgetter(*way[0]), sums))))
    for replacements, text in ways:
        if len(sums) <= MAX_KEYS * 3 // 4:
            break
        joined = _lightest_joined(sums, replacements)
        if len(joined) < len(sums):
            sums = joined
            note(text)
    return sums


def _lightest_joined(sums: _Sums, replacements: dict[int, object]) -> _Sums:
    """Apply the replacements to the keys with the least time, and merge those that become equal.

    A live capture is not drained while this runs, so it does as little as it can for each key.
    """
    parts = list(map(itemgetter(*replacements), sums))
    sizes = Counter(parts)
    if len(sizes) == 1:
        return sums
    times = dict.fromkeys(sizes, 0)
    for part, amounts in zip(parts, sums.values(), strict=True):
        times[part] += amounts[_NANOSECONDS]
    kept, room = set(), MAX_KEYS // 4
    for part in sorted(times, key=times.__getitem__, reverse=True):
        if sizes[part] <= room:
            kept.add(part)
            room -= sizes[part]
    groups = defaultdict(list)
    for part, (key, amounts) in zip(parts, sums.items(), strict=True):
        if part not in kept:
            renamed = list(key)
            for place, value in replacements.items():
                renamed[place] = value
            key = tuple(renamed)
        groups[key].append(amounts)
    return {key: _total(group) for key, group in groups.items()}


def _total(group: list[Sequence[int]]) -> Sequence[int]:
    if len(group) == 1:
        return group[0]
    return tuple(map(sum, zip(*group, strict=True)))
