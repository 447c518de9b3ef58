"""Read a framed capture, as the eBPF, BCC and sampling collectors write it."""

import json
import marshal
import math
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ioprofile.aggregate import frames, kinds, limits, overflow, packing
from ioprofile.aggregate.device.frames import DEVICE_ROWS
from ioprofile.aggregate.device.reader import DeviceReader
from ioprofile.aggregate.device.table import OTHER_PROCESSES
from ioprofile.aggregate.facts import ThreadFacts, checked, with_facts
from ioprofile.aggregate.fold import Fold, Legend, split_waits
from ioprofile.aggregate.table import CallsTable, Coverage, Detail, Event, Query, Row, errno_name
from ioprofile.errors import CannotAnswerError, InputError
from ioprofile.versions import require_readable

_REMEMBERED_NAMES = 1 << 19
# A live view may run for ever, so it remembers fewer names. After it drops the oldest eighth, it
# still has more names than any collector remembers.
LIVE_NAMES = 1 << 17
_UNKNOWN_FILE = "fd:?"
_EBADF = 9
_MAX_BUCKET = 1024
_KINDS = frames.FACTS, frames.NAMES, frames.STACKS, frames.ROWS, frames.EVENTS, DEVICE_ROWS
_DAMAGE = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError, struct.error)


class FramedReader:
    """Takes the bytes in pieces of any size.

    Each of several concatenated captures gives a table.
    """

    def __init__(self, query: Query, label: str, remembered_names: int = _REMEMBERED_NAMES) -> None:
        self._query = query
        self._label = label
        self._remembered_names = remembered_names
        self._unread = bytearray()
        self._captures: list[_Capture] = []
        self.is_damaged = False
        self.rest = b""  # This is the start of a text capture that follows the frames.
        self._budget = limits.NonTraceBudget(label)
        self._earlier_rows = 0

    def feed(self, data: bytes) -> None:
        if self.is_damaged:
            return
        unread, position = self._unread, 0
        unread += data
        while len(unread) - position >= len(frames.MAGIC):
            if unread.startswith(frames.MAGIC, position):
                self._earlier_rows = self._rows_held()
                limits.require_few_sections(self._label, len(self._captures) + 1)
                self._captures.append(_Capture(self._query, self._label, self._remembered_names))
                position += len(frames.MAGIC)
                continue
            if self._is_text_next(bytes(unread[position : position + len(frames.MAGIC)])):
                self.rest, position = bytes(unread[position:]), len(unread)
                break
            kind, length, checksum = frames.HEAD.unpack_from(unread, position)
            end = position + frames.HEAD.size + length
            if length <= frames.MAX_FRAME_BYTES and end > len(unread):
                break
            payload = bytes(unread[end - length : end])
            if length > frames.MAX_FRAME_BYTES or zlib.crc32(payload) != checksum or not self._read(kind, payload):
                self.is_damaged = True
                break
            position = end
            if kind == packing.PACKED:
                # A small piece of a packed capture may hold many rows.
                limits.require_room(self._label, rows=self._rows_held())
        del unread[:position]
        limits.require_room(self._label, rows=self._rows_held())

    def _is_text_next(self, start: bytes) -> bool:
        """Whether a text capture begins here.

        No frame begins with text, because its length field would then be over the limit.
        """
        has_ended = "ended" in self._captures[-1].facts
        if has_ended and all(byte in b"\t\r\n" or 32 <= byte < 127 for byte in start):
            return True
        return start.startswith((b"COMMAND ", b"#ioprofile "))

    def _rows_held(self) -> int:
        if not self._captures:
            return 0
        return self._earlier_rows + self._captures[-1].size

    def _read(self, kind: bytes, payload: bytes) -> bool:
        if kind == packing.PACKED:
            try:
                kind, payload = packing.unpack(payload)
            except ValueError:
                return False
        if not kind.isalpha():  # The zero bytes that a crash leaves would pass for empty frames.
            return False
        if kind not in _KINDS:
            self._budget.add(len(payload), lines=1)
        try:
            self._captures[-1].read(kind, payload)
        except _DAMAGE:
            return False
        return True

    def take(self) -> CallsTable:
        return self._captures[-1].take()

    def finish(self) -> list[CallsTable]:
        tables = []
        for capture in self._captures:
            if capture.facts:
                tables.append(capture.take())
                tables[-1].coverage.partial = "ended" not in capture.facts
        if not tables:
            raise InputError(f"{self._label} is cut off or damaged within its header", "capture or copy it again")
        tables[-1].coverage.partial |= bool(self._unread)
        if self.is_damaged:
            tables[-1].coverage.notes.append(f"{self._label} is damaged; only what comes before the damage is counted")
        return tables


class _Capture:
    def __init__(self, query: Query, label: str, remembered_names: int) -> None:
        self._query = query
        self._label = label
        self._remembered_names = remembered_names
        self.facts: dict[str, Any] = {}
        self._coverage = Coverage("")
        # A call or a file that the query does not want has None for its name.
        self._calls: list[str | None] = []
        self._names: dict[int, str | None] = {}
        self._stacks: dict[int, tuple[str, ...]] = {}
        self._threads = ThreadFacts(query)
        self._devices = DeviceReader(query)
        self._spooled: list[Callable[[], Sequence[Row]]] = []
        self._folds = [Fold(detail, self._threads.processes) for detail in query.folds]
        self._all_calls: list[str] = []
        self._sums, self._event = frames.SUMS, frames.EVENT
        self._last_second = -1

    @property
    def size(self) -> int:
        """The number of rows held.

        Stacks and notes stay in memory as long as rows do, so they count too. Rows in columns take
        little memory, so each fold may have as many of them as the limit allows.
        """
        beside_rows = len(self._stacks) + len(self._coverage.notes) + len(self._threads) + len(self._devices)
        loose = sum(fold.loose_rows for fold in self._folds)
        return max(loose, *(fold.rows_in_columns for fold in self._folds)) + beside_rows

    def read(self, kind: bytes, payload: bytes) -> None:
        if kind == frames.FACTS:
            self._read_facts(json.loads(payload))
        elif kind == frames.NAMES:
            self._read_names(json.loads(payload))
        elif kind == frames.STACKS and any(Detail.STACKS in detail for detail in self._query.folds):
            self._stacks.update((number, tuple(map(str, stack))) for number, stack in json.loads(payload))
        elif kind == frames.ROWS:
            self._read_rows(payload)
        elif kind == DEVICE_ROWS:
            self._devices.read_rows(payload)
        elif kind == frames.EVENTS and self._query.on_events:
            self._query.on_events(self._events(payload))

    def _read_facts(self, facts: dict[str, Any]) -> None:
        coverage = self._coverage
        if not self.facts:
            require_readable(facts["version"], frames.VERSION, self._label)
            self._all_calls = list(map(str, facts["calls"]))
            self._calls = [name if self._query.wants_call(name) else None for name in self._all_calls]
            if facts.get("waits"):
                coverage.has_waits = True
                self._sums, self._event = frames.SUMS_WITH_WAITS, frames.EVENT_WITH_WAITS
            if facts.get("sampled"):
                coverage.samples = 0
            if self._query.since % 1 or (self._query.until % 1 and self._query.until < math.inf):
                raise CannotAnswerError(
                    "this capture has a row for each second", "give --since and --until in whole seconds"
                )
            coverage.collector = str(facts["collector"])
            coverage.has_events = facts["events_from"] is not None
            coverage.has_stacks, coverage.has_histograms = bool(facts["stacks"]), bool(facts["histograms"])
            if self._query.all_fds and not facts["all_fds"]:
                coverage.notes.append("this capture holds only files: capture with --all-fds to see the rest")
            if self._query.on_events and facts["events_from"]:
                coverage.notes.append(f"this capture kept only the single calls of {facts['events_from']:g} s or more")
        coverage.events_lost += int(facts.get("lost", 0))
        coverage.hooks_skipped += int(facts.get("hooks_skipped", 0))
        coverage.calls_half_seen += int(facts.get("half_seen", 0))
        coverage.calls_unfinished += int(facts.get("unfinished", 0))
        coverage.unseen = list(dict.fromkeys([*coverage.unseen, *map(str, facts.get("unseen", ()))]))
        if coverage.samples is not None and "samples" in facts:
            second, samples = map(int, facts["samples"])
            self._last_second = max(self._last_second, second)
            if self._query.since <= second < self._query.until:
                coverage.samples += max(0, samples)
        if "note" in facts:
            coverage.notes.append(str(facts["note"]))
        self._threads.read(facts)
        # Times come after the rows of their interval, so no row still needs the names that are
        # dropped here.
        if "times" in facts and self._is_bounded and self._threads.forget_ended(OTHER_PROCESSES):
            self._note_once(overflow.THREADS_NOTE)
        self._devices.read_facts(facts)
        self.facts |= checked(facts)

    def _read_names(self, names: list[tuple[int, str, bool]]) -> None:
        # Old names can be dropped, because a collector announces again any name still in use.
        if len(self._names) > self._remembered_names:
            self._names = dict(islice(self._names.items(), self._remembered_names // 8, None))
        for number, name, is_storage in names:
            self._names.pop(number, None)
            wanted = (kinds.may_be_storage(name) and is_storage) or self._query.all_fds
            self._names[number] = name if wanted and self._query.wants_file(name) else None

    def _read_rows(self, payload: bytes) -> None:
        start = frames.INTERVAL.size
        row_count = (len(payload) - start) // (frames.KEY.size + self._sums.size)
        middle = start + row_count * frames.KEY.size
        second = int(frames.INTERVAL.unpack_from(payload)[0])
        if second != self._last_second:
            self._put_rows_aside()
        self._last_second = second
        if not self._query.since <= second < self._query.until:
            return
        keys = frames.KEY.iter_unpack(payload[start:middle])
        unknown = _UNKNOWN_FILE if self._query.all_fds else None
        rows = []
        for key, sums in zip(keys, self._sums.iter_unpack(payload[middle:]), strict=True):
            file, _, _, _, call, error, latency, size = key
            # The two low bits of `call` are its direction, of which there are three.
            if call & 3 == 3 or max(latency, size) > _MAX_BUCKET:
                raise ValueError(call)
            if self._calls[call >> 2] is None:
                if not self._query.calls and self._names.get(file, unknown) is not None:
                    self._leave_out(self._all_calls[call >> 2], sums[2] / 1e9)
                continue
            if file not in self._names and error != _EBADF:
                self._coverage.calls_without_file += sums[0]
            if (name := self._names.get(file, unknown)) is not None and sums[0]:
                rows.append((name, key, sums))
        for fold in self._folds:
            fold.add(second, rows)
            if self._is_bounded:
                fold.make_room(self._note_once)
            elif not (self._query.spool and fold is self._folds[-1]):
                fold.compact()

    @property
    def _is_bounded(self) -> bool:
        """Whether small rows may be merged to bound the table.

        A whole host has any number of files and processes. But an export of every interval must
        stay exact.
        """
        return bool(self.facts.get("host")) and not (Detail.INTERVALS in self._query.detail or self._query.spool)

    def _note_once(self, note: str) -> None:
        if note not in self._coverage.notes:
            self._coverage.notes.append(note)

    def _put_rows_aside(self) -> None:
        spool, fold = self._query.spool, self._folds[-1]
        if spool and fold.loose_rows >= spool.max_rows:
            stored = spool.put(marshal.dumps(fold.take_sums()))
            self._spooled.append(lambda: fold.rows_of(marshal.loads(stored()), self._legend))

    @property
    def _legend(self) -> Legend:
        return Legend(self._calls, self._stacks, self.facts.get("jumps", True), self._coverage.is_sampled)

    def _leave_out(self, call: str, seconds: float) -> None:
        left_out = self._coverage.left_out
        left_out[call] = left_out.get(call, 0) + seconds

    def _events(self, payload: bytes) -> list[Event]:
        clock, started = self.facts["clock"], self.facts.get("started")
        unknown = _UNKNOWN_FILE if self._query.all_fds else None
        return [
            Event(
                (start - clock) / 1e9,
                pid or None,
                tid or None,
                call_name,
                name,
                errno_name(error),
                fd if fd >= 0 else None,
                offset if offset >= 0 else None,
                requested if requested >= 0 else None,
                moved,
                nanoseconds / 1e9,
                split_waits(nanoseconds, waits) if waits else None,
                None if started is None else started + (start - clock) / 1e9,
            )
            for (
                file, _, pid, tid, call, error, _, _, start, nanoseconds, moved, fd, offset, requested, *waits,
            ) in self._event.iter_unpack(payload)
            if (name := self._names.get(file, unknown)) is not None
            and (call_name := self._calls[call >> 2])
            # The kernel counts a call in the second of its return, so the list goes by that too.
            and self._query.since <= max(0, start + nanoseconds - clock) / 1e9 < self._query.until
        ]  # fmt: skip

    def take(self) -> CallsTable:
        rows, *others = (fold.take_rows(self._legend) for fold in self._folds)
        last_second = max(self._last_second, self._devices.last_second)
        coverage = replace(self._coverage, duration_seconds=last_second + 1 or None)
        also: dict[Detail, Sequence[Row]] = dict(zip(self._query.also, others, strict=True))
        table = CallsTable(rows, coverage, self.facts.get("started"), also, device=self._devices.take())
        table.spooled = self._spooled
        return with_facts(self._threads.take_into(table), self.facts)
