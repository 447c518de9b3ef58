"""One run of the C scanner: what it is told, and what its packed rows and counters mean."""

import os
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle
from typing import Any, Literal

from ioprofile.aggregate import columns, kinds, limits
from ioprofile.aggregate.buckets import lower_bound
from ioprofile.aggregate.columns import Column, ColumnRows
from ioprofile.aggregate.strace._scanner import Scanner
from ioprofile.aggregate.strace.lsof import Entry
from ioprofile.aggregate.strace.threads import ThreadNames
from ioprofile.aggregate.table import CallsTable, Coverage, Detail, Event, InFlight, Query, Row, errno_name
from ioprofile.errors import CannotAnswerError
from ioprofile.notes import Notes
from ioprofile.system.syscalls import CALLS, DIRECTIONS, Call
from ioprofile.text import counted

# The scanner may use twice the limit, so that it can finish the piece that passes it.
MEMORY_LIMIT = 2 * limits.MAX_SCANNER_BYTES
# A -ff set is fed a line at a time. Charging each line to the budget would be slow, so small pieces
# are free.
_MIN_CHARGED_BYTES = 4096
NEVER = (1 << 63) - 1

# These mirror aggregate/scanner.h and names.h.
FOREIGN_LINE, LATER = 1, 2
_PATH, _FILE, _SPECIAL, _UNKNOWN, _MAPPED, _ERRNO, _THREAD = range(7)
_KEEP_EVENTS, _KEEP_ALL_FDS, _THREADS_COPY_DESCRIPTORS = 256, 512, 1024
_FILTERS_PATHS, _KEEP_COMMANDS = 2048, 4096
_EPOCH_CLOCK, _DAY_CLOCK = 1, 2
_ROW = struct.Struct("=5i4hi5Q")
_EVENT = struct.Struct("=6q6i")
_INTEGERS: dict[int, Literal["b", "h", "i", "Q"]] = {1: "b", 2: "h", 4: "i", 8: "Q"}

_CALL_NAMES = list(CALLS)


def _for_scanner(call: Call, query: Query) -> tuple[str | int, ...]:
    positions = call.fd, call.path, call.other_fd, call.other_path, call.size, call.offset
    has_family = call.family is not None
    is_row = has_family and query.wants_call(call.name)
    is_left_out = call.on_request and not query.calls
    # A log of `find` names millions of files, which a table without stat calls does not need.
    needs_file = is_row or (is_left_out and bool(query.paths))
    is_unnamed = call.on_request and call.action in ("io", "io_by_path") and not needs_file
    kind = call.name, call.action, call.makes, call.direction, is_row, call.moves_bytes
    return *kind, *positions, has_family, is_left_out, is_unnamed


def _known(number: int) -> int | None:
    return number if number >= 0 else None


def _where(is_known: Sequence[int], numbers: Sequence[int]) -> Sequence[int]:
    """Return a column with -1 for the unknown numbers.

    Either argument may hold a single value that stands for all rows.
    """
    if len(is_known) == 1:
        return numbers if is_known[0] else [-1]
    pairs = zip(is_known, cycle(numbers) if len(numbers) == 1 else numbers, strict=False)
    return array("q", (number if known else -1 for known, number in pairs))


class _Names:
    """Numbers the names that the scanner meets, and decides which of them are wanted."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self.files: list[str] = []
        self.relative: list[int] = []
        self.errors: dict[int, str | None] = {-1: None}
        self.threads = ThreadNames()
        self.maps_data = False
        # A relative name that --path does not match may match once the log names its working
        # directory.
        self._has_folder_glob = any("/" in glob for glob in query.paths)
        self._can_drop_later = not query.on_events and not any(Detail.ANY_FILE in fold for fold in query.folds)
        self.unmatched: set[int] = set()
        self.missed = 0

    def identify(self, raw: bytes, hint: int) -> int:
        if hint == _THREAD:
            return self.threads.identify(raw)
        name = raw.decode(errors="surrogateescape")
        if hint == _MAPPED:
            self.maps_data = self.maps_data or kinds.is_mapped_data(name)
            return -1
        if hint == _ERRNO:  # libaio gives errors as negative numbers.
            number = len(self.errors)
            is_numeric = len(raw) < 5 and raw[1:].isdigit()
            self.errors[number] = errno_name(int(name[1:])) if is_numeric else name
            return number
        if not self._query.all_fds and not (hint in (_PATH, _FILE) and kinds.may_be_storage(name)):
            return -1
        is_relative = hint == _PATH and not name.startswith("/")
        is_wanted = self._query.wants_file(name)
        if not is_wanted and not (is_relative and self._has_folder_glob):
            return -1
        number = len(self.files)
        self.files.append(name)
        if is_relative:
            self.relative.append(number)
        if not is_wanted:
            self.unmatched.add(number)
        return number if is_wanted or self._can_drop_later else -1

    def start_in(self, folder: str) -> None:
        """Make the relative names seen so far absolute, by joining them to this folder."""
        for number in self.relative:
            name = self.files[number] = os.path.normpath(os.path.join(folder, self.files[number]))
            if number in self.unmatched and self._query.wants_file(name):
                self.unmatched.remove(number)
                if not self._can_drop_later:
                    self.missed += 1
        self.relative.clear()


class Scan:
    """The lines that share one set of processes: a log, or all the files of a -ff set."""

    def __init__(
        self, query: Query, budget: limits.NonTraceBudget, threads_in_order: bool = True, files: int = 1
    ) -> None:
        self._query, self._budget = query, budget
        self._files = files
        self._lines_charged = 0
        self._threads_in_order = threads_in_order
        self._names = _Names(query)
        self._has_snapshot = False
        self._has_ring = False
        self._spooled: list[Callable[[], Sequence[Row]]] = []
        options = 0
        if query.on_events:
            options |= _KEEP_EVENTS
        if query.all_fds:
            options |= _KEEP_ALL_FDS
        if not threads_in_order:
            options |= _THREADS_COPY_DESCRIPTORS
        if query.paths:
            options |= _FILTERS_PATHS
        calls = [_for_scanner(call, query) for call in CALLS.values()]
        span = (round(min(seconds * 1e9, NEVER // 2)) for seconds in (query.since, query.until))
        self._scanner = Scanner(calls, options, self._names.identify, MEMORY_LIMIT, *span)
        if not query.paths:
            # A log may name a million files, and a call of Python for each would take a second.
            self._scanner.list_plain_files(self._names.files, tuple(map(str.encode, kinds.NOT_STORAGE_PREFIXES)))
        for detail in query.folds:
            commands = _KEEP_COMMANDS if Detail.COMMANDS in detail else 0
            self._scanner.add_fold(int(detail.by_number) | commands)

    def feed(self, data: bytes, position: int, last: bool, pid: int = 0, until: int = NEVER) -> tuple[int, int, int]:
        stop = self._scanner.feed(data, position, last, pid, until)
        if self._query.on_events:
            self._send_events()
        if stop[1] == FOREIGN_LINE:
            self._budget.add(0, lines=1)
        if stop[0] - position >= _MIN_CHARGED_BYTES:
            self._charge_budget(data, position, stop[0])
        return stop

    def _charge_budget(self, data: bytes, start: int, end: int) -> None:
        lines = self._scanner.counters()["strace_lines"]
        self._budget.allow_for(lines - self._lines_charged)
        if lines == self._lines_charged:
            # strace -e read= prints the data on lines that start with a bar, and those belong to
            # the trace.
            has_dumps = lines > 0 and data.find(b"\n | ", start, end) >= 0
            if not has_dumps:
                self._budget.add(end - start)
        self._lines_charged = lines

    def require_room(self, label: str, earlier_rows: int = 0) -> None:
        """Only the first fold's rows are counted.

        The limit on the scanner's memory bounds the rest.
        """
        rows, memory = self._scanner.held()
        limits.require_room(label, rows=earlier_rows + rows[0], files=len(self._names.files), scanner_bytes=memory)
        spool, fold = self._query.spool, len(rows) - 1
        if spool and rows[fold] >= spool.max_rows:
            stored = spool.put(self._scanner.take_rows(fold))
            self._spooled.append(lambda: self._rows_in(stored(), fold))

    @property
    def clock(self) -> float | None:
        """When the log begins, if its lines have dates or times of day."""
        counters = self._scanner.counters()
        return counters["first_time"] / 1e9 if counters["clock"] in (_EPOCH_CLOCK, _DAY_CLOCK) else None

    @property
    def has_calls(self) -> bool:
        return self._scanner.counters()["calls"] > 0

    @property
    def has_strace_lines(self) -> bool:
        return self._scanner.counters()["strace_lines"] > 0

    def declare_open(self, entry: Entry) -> None:
        if entry.fd is not None:
            self._scanner.declare_descriptor(entry.pid, entry.fd, entry.name, _FILE if entry.is_storage else _SPECIAL)
            self._has_ring = self._has_ring or entry.name == b"anon_inode:[io_uring]"
        elif entry.is_mapped:
            self._names.identify(entry.name, _MAPPED)

    def declare_rows(self, listing: bytes, position: int) -> int:
        self._has_snapshot = True
        return self._scanner.declare_rows(listing, position)

    def declare_start(self, seconds: float) -> None:
        self._scanner.declare_start(round(seconds * 1e6) * 1000)

    def declare_process(self, process: dict[str, Any]) -> None:
        for thread in process["threads"]:
            self._scanner.declare_thread(process["pid"], thread)
        for start, end, path in process.get("mappings", ()):
            name = path.encode(errors="surrogateescape")
            self._scanner.declare_mapping(process["pid"], start, end, name)
            self._names.identify(name, _MAPPED)

    def declare_call(self, call: InFlight) -> None:
        """Count a call that returned during the capture but began before it."""
        name = str(call.filename).encode(errors="surrogateescape")
        self._scanner.declare_call(call.process, call.thread, call.call, name, round(call.seconds * 1e9))

    def finish(self, ended: float | None = None) -> CallsTable:
        """`ended` is when the capture ended, in seconds from its start, if it says so itself."""
        unfinished = self._scanner.unfinished()
        self._scanner.finish()
        self._send_events()
        table = self._table(unfinished, ended)
        table.clock = self.clock
        return table

    def take(self) -> CallsTable:
        """The rows since the last time, and the coverage so far."""
        return self._table(self._scanner.unfinished(), None)

    def _table(self, unfinished: bytes, ended: float | None) -> CallsTable:
        counters = self._scanner.counters()
        if self._query.has_range and counters["results"] and not counters["clock"]:
            raise CannotAnswerError("this log has no clock, so no time range applies", "capture with strace -ttt")
        self._settle_names()
        started = counters["first_time"] / 1e9 if counters["clock"] == _EPOCH_CLOCK else None
        root = counters["root_pid"] or None
        rows, *others = (self._take_rows(fold) for fold in range(len(self._query.folds)))
        table = CallsTable(rows, self._coverage(counters), started, dict(zip(self._query.also, others, strict=True)))
        table.spooled = self._spooled
        table.tasks = self._names.threads.tasks(self._scanner.take_namings(), root)
        table.in_flight = self._in_flight(unfinished, root, ended or table.coverage.duration_seconds or 0)
        return table

    def _in_flight(self, packed: bytes, root: int | None, ended: float) -> list[InFlight]:
        query, calls = self._query, []
        for start, duration, *_, pid, tid, number, _, name, _ in _EVENT.iter_unpack(packed):
            call, filename = _CALL_NAMES[number], self._names.files[name]
            # Files of the kernel's own, such as /proc/kmsg, wait for events as a pipe does.
            is_idle = not kinds.may_be_storage(filename) or filename.startswith(("/proc/", "/sys/"))
            if is_idle or name in self._names.unmatched or (query.calls and not query.wants_call(call)):
                continue
            began = max(start, 0) / 1e9
            last_seen = began + duration / 1e9 if duration >= 0 else ended
            if began >= query.until or last_seen < query.since:
                continue
            seconds = max(0.0, min(last_seen, query.until) - began) if start >= 0 else 0.0
            wait = "lock" if call == "flock" else None
            calls.append(InFlight(pid or root or 0, tid or root or 0, call, filename, seconds, wait=wait))
        return sorted(calls, key=lambda call: -call.seconds)

    def _settle_names(self) -> None:
        if self._names.relative and (folder := self._scanner.start_folder()):
            self._names.start_in(folder.decode(errors="surrogateescape"))

    def _take_rows(self, fold: int) -> Sequence[Row]:
        is_large = self._scanner.held()[0][fold] >= columns.MIN_ROWS
        if is_large and not self._names.unmatched:
            return self._take_columns(fold)
        return self._rows_in(self._scanner.take_rows(fold), fold)

    def _take_columns(self, fold: int) -> ColumnRows:
        length = self._scanner.held()[0][fold]
        root = self._scanner.counters()["root_pid"] or None
        (
            name, error, pid, tid, interval, call, direction, latency, size, command,
            count, moved, nanoseconds, untimed, jumps,
        ) = (memoryview(data).cast(_INTEGERS[width]) for width, data in self._scanner.take_columns(fold))  # fmt: skip
        # The columns must not refer to the scanner, so that its memory can be freed for the report.
        files, threads = self._names.files, self._names.threads
        task = cache(lambda number: _known(number) if number else root)
        fields = {
            "process": Column(pid, task),
            "thread": Column(tid, task),
            "call": Column(call, _CALL_NAMES.__getitem__),
            "direction": Column(direction, DIRECTIONS.__getitem__),
            "filename": Column(name, files.__getitem__),
            "errno": Column(error, self._names.errors.__getitem__),
            "interval": Column(interval, _known),
            "latency_bucket": Column(latency, cache(lower_bound)),
            "size_bucket": Column(size, cache(lower_bound)),
            "count": Column(count),
            "bytes": Column(moved),
            "seconds": Column(nanoseconds, (1e9).__rtruediv__),
            "command": Column(command, cache(lambda number: threads.command(number) if number >= 0 else None)),
        }
        if Detail.ANY_FILE in self._query.folds[fold]:
            files = [""]
            fields["filename"] = Column([0], files.__getitem__)
        if any(untimed):
            is_timed = [not calls for calls in untimed]
            fields["seconds"] = Column(_where(is_timed, nanoseconds), lambda spent: None if spent < 0 else spent / 1e9)
        if Detail.JUMPS in self._query.folds[fold]:
            fields["jumps"] = Column(_where(direction, jumps), _known)
        return ColumnRows(length, files, fields)

    def _rows_in(self, packed: bytes, fold: int) -> list[Row]:
        root = self._scanner.counters()["root_pid"] or None
        files, errors, unmatched = self._names.files, self._names.errors, self._names.unmatched
        has_jumps = Detail.JUMPS in self._query.folds[fold]
        return [
            Row(
                _known(pid) if pid else root,
                _known(tid) if tid else root,
                _CALL_NAMES[call],
                DIRECTIONS[direction],
                files[name] if name >= 0 else "",
                errors[error],
                _known(interval),
                lower_bound(latency),
                lower_bound(size),
                None,
                count,
                moved,
                None if untimed else nanoseconds / 1e9,
                None,
                jumps if has_jumps and direction else None,
                None,
                self._names.threads.command(command) if command >= 0 else None,
            )
            for (
                name, error, pid, tid, interval, call, direction, latency, size, command,
                count, moved, nanoseconds, untimed, jumps,
            ) in _ROW.iter_unpack(packed)
            if name not in unmatched
        ]  # fmt: skip

    def _send_events(self) -> None:
        packed = self._scanner.take_events()
        if not packed or not self._query.on_events:
            return
        self._settle_names()
        clock = self.clock
        events = [
            Event(
                start / 1e9 if start >= 0 else None,
                pid or None,
                tid or None,
                _CALL_NAMES[call],
                self._names.files[name],
                self._names.errors[error],
                _known(fd),
                _known(offset),
                _known(requested),
                moved,
                duration / 1e9 if duration >= 0 else None,
                clock=clock + start / 1e9 if clock is not None and start >= 0 else None,
            )
            for start, duration, moved, fd, offset, requested, pid, tid, call, _, name, error in _EVENT.iter_unpack(
                packed
            )
        ]
        self._query.on_events(events)

    def _coverage(self, counters: dict[str, int]) -> Coverage:
        seen = self._scanner.times_seen
        unseen = {
            "io_uring": self._has_ring or seen("io_uring_enter") or seen("io_uring_setup"),
            "mmap": self._names.maps_data,
            "libaio": counters["aio_hidden"],
        }
        duration = max(0, counters["last_time"] - counters["first_time"]) / 1e9
        return Coverage(
            "strace",
            duration_seconds=duration if counters["clock"] else None,
            has_times=counters["timed_calls"] > 0 or not counters["results"],
            partial=counters["cut"] > 0,
            lines_not_understood=counters["not_understood"] + counters["cut"],
            calls_without_file=counters["without_file"],
            calls_unfinished=counters["unfinished"],
            unseen=[name for name, used in unseen.items() if used],
            notes=self._notes(counters),
            left_out=self._left_out(),
        )

    def _left_out(self) -> dict[str, float]:
        nanoseconds = memoryview(self._scanner.left_out()).cast("Q")
        return {call: spent / 1e9 for call, spent in zip(_CALL_NAMES, nanoseconds, strict=False) if spent}

    def _notes(self, counters: dict[str, int]) -> list[str]:
        """What this log cannot tell for certain, and how to capture one that can."""
        notes = []
        if counters["zeros"]:
            notes.append(
                f"the log is damaged: {counters['zeros']:,} bytes of it are zeros, so the calls there are lost, "
                "and later ones may be charged to the wrong file: copy it or capture again"
            )
        if counters["stray_margins"]:
            notes.append(
                "text before the calls on some lines was taken for the program's output: "
                "if it names pods, hosts or files, give the lines of each as a file of its own"
            )
        if self._names.relative:
            notes.append(
                "the log never names its working directory, so some names are relative: capture with strace -y"
            )
        if self._names.missed:
            notes.append(
                f"--path missed the calls on {counted(self._names.missed, 'file')} "
                "from before the log names its working directory: "
                "give --path relative to that directory, or capture with strace -y"
            )
        if not counters["pid_bits"] and counters["children"] >= self._files:
            notes.append(
                "the log lacks the calls of threads or children that the process started: "
                "capture with strace -f, or give every file of a -ff set"
            )
        if counters["coarse_times"]:
            notes.append(
                "the log's call times are cut to milliseconds or seconds, so fast calls add no time: "
                "capture with plain strace -T"
            )
        if not counters["annotations"]:
            self._note_descriptor_guesses(counters, notes)
        if counters["aio_uncompleted"]:
            notes.append(
                f"{counters['aio_uncompleted']} libaio requests have no result in the log: "
                "they count with the size asked for, and add no time"
            )
        return notes

    def _note_descriptor_guesses(self, counters: dict[str, int], notes: Notes) -> None:
        """Note where the file behind a descriptor had to be guessed.

        Without strace -y it is worked out from earlier calls, which may be missing.
        """
        has_unrelated_pids = counters["strangers"] > 0
        if has_unrelated_pids and not self._has_snapshot:
            notes.append(
                "the log does not show how some of its PIDs are related, "
                "so they were taken for threads of one process; "
                "if they are not, files may be confused: capture with strace -y"
            )
        if counters["unexpected_reuse"]:
            notes.append(
                "descriptors were reused with no close in the log, so some calls may be charged to the wrong file: "
                "capture with strace -y, or without a call filter"
            )
        if counters["guessed_parents"]:
            notes.append(
                "the log does not show how some new processes began, so their inherited files are a guess: "
                "capture with strace -y"
            )
        if not self._threads_in_order and (counters["threads_made"] or has_unrelated_pids):
            notes.append(
                "these -ff files have no fine timestamps, so what one thread opens or closes is not known to another: "
                "capture with strace -ttt or -y"
            )
