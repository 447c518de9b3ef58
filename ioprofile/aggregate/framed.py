"""Read a framed capture, as the eBPF and BCC collectors write it."""

import json
import struct
import zlib
from dataclasses import replace
from itertools import islice
from typing import Any

from ioprofile import frames
from ioprofile.aggregate import kinds
from ioprofile.aggregate.buckets import lower_bound
from ioprofile.aggregate.table import CallsTable, Coverage, Detail, Event, Query, Row, errno_name
from ioprofile.errors import InputError
from ioprofile.syscalls import DIRECTIONS

_REMEMBERED_NAMES = 1 << 19
_UNKNOWN_FILE = "fd:?"
_EBADF = 9
_DAMAGE = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError, struct.error)

_Key = tuple[int, int, int, str, int, float | None, int, int, int]


class FramedReader:
    """Takes the bytes in pieces of any size. Captures that were joined give a table each."""

    def __init__(self, query: Query, label: str) -> None:
        self._query, self._label = query, label
        self._unread = bytearray()
        self._captures: list[_Capture] = []
        self._damaged = False

    def feed(self, data: bytes) -> None:
        if self._damaged:
            return
        unread, position = self._unread, 0
        unread += data
        while len(unread) - position >= len(frames.MAGIC):
            if unread.startswith(frames.MAGIC, position):
                self._captures.append(_Capture(self._query, self._label))
                position += len(frames.MAGIC)
                continue
            kind, length, checksum = frames.HEAD.unpack_from(unread, position)
            end = position + frames.HEAD.size + length
            if length <= frames.LONGEST_FRAME and end > len(unread):
                break
            payload = bytes(unread[end - length : end])
            if length > frames.LONGEST_FRAME or zlib.crc32(payload) != checksum or not self._read(kind, payload):
                self._damaged = True
                break
            position = end
        del unread[:position]

    def _read(self, kind: bytes, payload: bytes) -> bool:
        try:
            self._captures[-1].read(kind, payload)
        except _DAMAGE:
            return False
        return True

    def finish(self) -> list[CallsTable]:
        tables = [capture.table() for capture in self._captures if capture.facts]
        if not tables:
            raise InputError(f"{self._label} is cut off or damaged within its header: capture or copy it again")
        tables[-1].coverage.partial |= bool(self._unread)
        if self._damaged:
            tables[-1].coverage.notes.append(f"{self._label} is damaged; only what comes before the damage is counted.")
        return tables


class _Capture:
    def __init__(self, query: Query, label: str) -> None:
        self._query, self._label = query, label
        self.facts: dict[str, Any] = {}
        self._coverage = Coverage("")
        self._calls: list[str] = []
        self._names: dict[int, str | None] = {}  # None: not wanted
        self._stacks: dict[int, tuple[str, ...]] = {}
        self._sums: dict[_Key, list[int]] = {}
        self._last_interval = -1.0

    def read(self, kind: bytes, payload: bytes) -> None:
        if kind == frames.FACTS:
            self._read_facts(json.loads(payload))
        elif kind == frames.NAMES:
            self._read_names(json.loads(payload))
        elif kind == frames.STACKS and Detail.STACKS in self._query.detail:
            self._stacks.update((number, tuple(map(str, stack))) for number, stack in json.loads(payload))
        elif kind == frames.ROWS:
            self._read_rows(payload)
        elif kind == frames.EVENTS and self._query.on_events:
            self._query.on_events(self._events(payload))

    def _read_facts(self, facts: dict[str, Any]) -> None:
        coverage = self._coverage
        if not self.facts:
            if facts["version"] > frames.VERSION:
                raise InputError(f"{self._label} was written by a newer ioprofile: upgrade to read it")
            self._calls = list(map(str, facts["calls"]))
            coverage.collector = str(facts["collector"])
            coverage.has_events = facts["events_from"] is not None
            coverage.has_stacks, coverage.has_histograms = bool(facts["stacks"]), bool(facts["histograms"])
            if self._query.all_fds and not facts["all_fds"]:
                coverage.notes.append("This capture holds only files: capture with --all-fds to see the rest.")
            if self._query.on_events and facts["events_from"]:
                coverage.notes.append(f"This capture kept only the single calls of {facts['events_from']:g} s or more.")
        coverage.events_lost += int(facts.get("lost", 0))
        coverage.calls_unfinished += int(facts.get("unfinished", 0))
        coverage.unseen = list(dict.fromkeys([*coverage.unseen, *map(str, facts.get("unseen", ()))]))
        if "note" in facts:
            coverage.notes.append(str(facts["note"]))
        self.facts |= facts | {key: float(facts[key]) for key in ("started", "ended") if key in facts}

    def _read_names(self, names: list[tuple[int, str, bool]]) -> None:
        if len(self._names) > _REMEMBERED_NAMES:  # a collector announces again whatever is still in use
            self._names = dict(islice(self._names.items(), _REMEMBERED_NAMES // 2, None))
        for number, name, is_storage in names:
            self._names.pop(number, None)
            wanted = (kinds.may_be_storage(name) and is_storage) or self._query.all_fds
            self._names[number] = name if wanted else None

    def _read_rows(self, payload: bytes) -> None:
        start = frames.INTERVAL.size
        middle = start + (len(payload) - start) // (frames.KEY.size + frames.SUMS.size) * frames.KEY.size
        self._last_interval = frames.INTERVAL.unpack_from(payload)[0]
        detail, unknown = self._query.detail, _UNKNOWN_FILE if self._query.all_fds else None
        interval = self._last_interval if Detail.INTERVALS in detail else None
        threads, latencies, sizes, stacks = (
            each in detail for each in (Detail.THREADS, Detail.LATENCIES, Detail.SIZES, Detail.STACKS)
        )
        rows = zip(
            frames.KEY.iter_unpack(payload[start:middle]), frames.SUMS.iter_unpack(payload[middle:]), strict=True
        )
        for (file, stack, pid, tid, call, error, latency, size), sums in rows:
            if call >> 2 >= len(self._calls) or call & 3 == 3 or max(latency, size) > 1024:
                raise ValueError(call)
            if file not in self._names and error != _EBADF:
                self._coverage.calls_without_file += sums[0]
            if (name := self._names.get(file, unknown)) is None:
                continue
            key = (
                pid if threads else 0,
                tid if threads and pid else 0,
                call,
                name,
                error,
                interval,
                latency if latencies else -1,
                size if sizes else -1,
                stack if stacks else 0,
            )
            before = self._sums.get(key)
            self._sums[key] = [a + b for a, b in zip(before, sums, strict=True)] if before else list(sums)

    def _events(self, payload: bytes) -> list[Event]:
        clock, unknown = self.facts["clock"], _UNKNOWN_FILE if self._query.all_fds else None
        return [
            Event(
                (start - clock) / 1e9,
                pid or None,
                tid or None,
                self._calls[call >> 2],
                name,
                errno_name(error),
                fd if fd >= 0 else None,
                offset if offset >= 0 else None,
                requested if requested >= 0 else None,
                moved,
                nanoseconds / 1e9,
            )
            for (
                file, _, pid, tid, call, error, _, _, start, nanoseconds, moved, fd, offset, requested,
            ) in frames.EVENT.iter_unpack(payload)
            if (name := self._names.get(file, unknown)) is not None
        ]  # fmt: skip

    def table(self) -> CallsTable:
        has_jumps = Detail.JUMPS in self._query.detail and self.facts.get("jumps", True)
        rows = [
            Row(
                pid or None,
                tid or None,
                self._calls[call >> 2],
                DIRECTIONS[call & 3],
                name,
                errno_name(error),
                interval,
                lower_bound(latency),
                lower_bound(size),
                self._stacks.get(stack),
                count,
                moved,
                nanoseconds / 1e9,
                None if device_unknown else device_bytes,
                jumps if has_jumps and call & 3 else None,
            )
            for (pid, tid, call, name, error, interval, latency, size, stack), (
                count, moved, nanoseconds, device_bytes, device_unknown, jumps,
            ) in self._sums.items()
            if count
        ]  # fmt: skip
        started, ended = self.facts.get("started"), self.facts.get("ended")
        duration = ended - started if ended and started else self._last_interval + 1 or None
        return CallsTable(rows, replace(self._coverage, duration_seconds=duration, partial=not ended), started)
