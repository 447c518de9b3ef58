"""Read the device frames and facts of a framed capture into the device table."""

import json
import marshal
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from operator import add
from typing import Any

from ioprofile.aggregate import frames
from ioprofile.aggregate.buckets import coarse_interval
from ioprofile.aggregate.device.beside import Beside
from ioprofile.aggregate.device.table import (
    CAUSES,
    DIRECTIONS,
    OTHER_FILES,
    OTHER_PROCESSES,
    DeviceCounters,
    DeviceRow,
    DeviceTable,
    Pressure,
    Written,
)
from ioprofile.aggregate.table import Detail, Query

MAX_KEYS = 100_000
_MAX_DEVICES = 4096
_MAX_AMOUNT = 1 << 63
_MAX_SECOND = 1 << 31
# When files are ranked, each request weighs as much as a page, so that a file with many small
# requests is not the first to be merged into the other files.
_REQUEST_BYTES = 4096

_Sums = dict[tuple[Any, ...], tuple[Any, ...]]


class DeviceReader:
    """Adds up one capture's device rows. A damaged frame or fact raises ValueError or TypeError."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._about = DeviceTable()
        self._keeps_processes = any(Detail.THREADS in detail for detail in query.folds)
        # With a spool, the rows for each interval go there, and only their sums stay in memory.
        self._keeps_intervals = Detail.INTERVALS in (query.folds[-1] if query.spool else query.detail)
        self._spooled: list[Callable[[], list[DeviceRow]]] = []
        self._unspooled: _Sums = {}
        self._rows_second = -1
        self._keeps_timeline = any(Detail.INTERVALS in detail for detail in query.folds)
        # The keys of these two begin alike: device, filename, process, command and cgroup.
        self._rows: _Sums = {}
        self._written: _Sums = {}
        self._totals: _Sums = {}
        self._counters: _Sums = {}
        self._pressure: _Sums = {}
        self.last_second = -1

    def __len__(self) -> int:
        return sum(map(len, (self._rows, self._unspooled, self._written, self._totals, self._counters, self._pressure)))

    def read_facts(self, facts: dict[str, Any]) -> None:
        about = self._about
        about.is_alone |= bool(facts.get("devices_alone"))
        if "devices" in facts:
            about.devices |= {name: str(label) for name, label in facts["devices"].items()}
            about.has_rows |= bool(facts["device_rows"])
            about.has_written |= bool(facts["device_written"])
            if len(about.devices) > _MAX_DEVICES:
                raise ValueError(len(about.devices))
        for values in facts.get("device_counters", ()):
            device, seconds, *counts, busy, in_requests, interval = DeviceCounters(
                *values[: len(DeviceCounters._fields)]
            )
            sums = (_seconds(seconds), *map(_amount, counts), _seconds(busy), _seconds(in_requests))
            if self._is_in_range(second := _amount(interval, _MAX_SECOND)):
                _add(self._counters, (self._known(device), self._timeline_interval(second)), sums)
        if "io_pressure" in facts:
            *stalls, interval = Pressure(*facts["io_pressure"][: len(Pressure._fields)])
            if self._is_in_range(second := _amount(interval, _MAX_SECOND)):
                _add(self._pressure, (self._timeline_interval(second),), tuple(map(_seconds, stalls)))
        about.beside.read_disks(facts)
        if "bytes_second" in facts and self._is_in_range(second := _amount(facts["bytes_second"])):
            about.beside.read_bytes(facts, self._timeline_interval(second))

    def read_rows(self, payload: bytes) -> None:
        try:
            # A frame that would grow past the limit is cut there, and so is not valid JSON.
            content = json.loads(zlib.decompressobj().decompress(payload, frames.MAX_FRAME_BYTES))
        except zlib.error as error:
            raise ValueError(error) from error
        second = _amount(content["interval"], _MAX_SECOND)
        if not self._is_in_range(second):
            return
        interval = second if self._keeps_intervals else None
        timeline_interval = self._timeline_interval(second)
        if not self._about.is_alone:
            # A neighbour matters only if it used the disk at the time that the target waited.
            interval = timeline_interval
        spool = self._query.spool
        if spool and second != self._rows_second and len(self._unspooled) >= spool.max_rows:
            stored, self._unspooled = spool.put(marshal.dumps(self._unspooled)), {}
            self._spooled.append(lambda: _rows_of(marshal.loads(stored())))
        self._rows_second = second
        for row in content["rows"]:
            owner = self._owner(*row[:5])
            direction, cause, count, moved, timed, queued, on_device = row[5:12]
            if direction not in DIRECTIONS or cause not in CAUSES:
                raise ValueError(direction, cause)
            sums = _amount(count), _amount(moved), _amount(timed), _seconds(queued), _seconds(on_device)
            _add(self._totals, (owner[0], direction, cause, None if spool else timeline_interval), sums)
            if not self._wants(owner[1]):
                continue
            if spool:
                _add(self._unspooled, (*owner, direction, cause, interval), sums)
                # Processes come and go, so the sums in memory do without them.
                _add(self._rows, (*owner[:2], None, *owner[3:], direction, cause, None), sums)
            else:
                _add(self._rows, (*owner, direction, cause, interval), sums)
        for row in content["written"]:
            owner = self._owner(*row[:5])
            if owner[1] is not None and self._wants(owner[1]):
                _add(self._written, owner, (_amount(row[5]),))
        # An export of every interval must stay exact, so only the table's limit bounds it.
        if not self._keeps_intervals and len(self._rows) + len(self._written) > MAX_KEYS:
            self._fold_smallest()

    def take(self) -> DeviceTable | None:
        """Return what was read since the last call, or None if the capture has no devices."""
        about = self._about
        if not (about.devices or about.is_alone):
            return None
        table = DeviceTable(dict(about.devices), about.has_rows, about.has_written, about.is_alone)
        table.rows = _rows_of(self._rows)
        if self._query.spool:
            table.spooled = [*self._spooled, partial(_rows_of, self._unspooled)]
            self._spooled, self._unspooled = [], {}
        table.written = [Written._make(key + sums) for key, sums in self._written.items()]
        for (device, direction, cause, interval), sums in self._totals.items():
            table.totals.append(DeviceRow._make((device, None, None, None, None, direction, cause, *sums, interval)))
        table.counters = [DeviceCounters._make((key[0], *sums, key[1])) for key, sums in self._counters.items()]
        table.pressure = [Pressure._make(sums + key) for key, sums in self._pressure.items()]
        table.beside, about.beside = about.beside, Beside(dict(about.beside.disks))
        self._rows, self._written, self._totals, self._counters, self._pressure = {}, {}, {}, {}, {}
        return table

    def _is_in_range(self, second: int) -> bool:
        self.last_second = max(self.last_second, second)
        return self._query.since <= second < self._query.until

    def _timeline_interval(self, second: int) -> int | None:
        if self._keeps_intervals:
            return second
        return coarse_interval(second) if self._keeps_timeline else None

    def _known(self, device: str) -> str:
        if device not in self._about.devices:
            raise ValueError(device)
        return device

    def _owner(self, device: str, filename: Any, process: Any, command: Any, cgroup: Any) -> tuple[Any, ...]:
        process = _amount(process) if process and self._keeps_processes else None
        return self._known(device), _text(filename), process, _text(command), _text(cgroup)

    def _wants(self, filename: str | None) -> bool:
        """Whether to keep this file's rows.

        In a capture that also has calls, --path chooses among the target's files, and must not hide
        the requests of other processes.
        """
        if not (self._about.is_alone and self._query.paths):
            return True
        return filename is not None and self._query.wants_file(filename)

    def _fold_smallest(self) -> None:
        """Merge the smallest files or processes until about half of MAX_KEYS is free.

        A file is merged as a whole, so that the bytes that calls wrote to it stay comparable with
        the bytes that reached the device.
        """
        files, processes = slice(1, 2), slice(2, 5)
        # The side with more names is the one that filled the table, so the other may stay exact.
        sides = [(files, (OTHER_FILES,)), (processes, (None, OTHER_PROCESSES, None))]
        sides.sort(key=lambda side: -len({key[side[0]] for sums in (self._rows, self._written) for key in sums}))
        for part, other in sides:
            if len(self._rows) + len(self._written) > MAX_KEYS * 3 // 4:
                self._fold(part, other)

    def _fold(self, part: slice, other: tuple[Any, ...]) -> None:
        """Rename the keys whose `part` weighs least to `other`. Keys without a name are kept."""
        spared = (None,) * len(other)
        weights: Counter[tuple[Any, ...]] = Counter()
        for key, (count, moved, *_) in self._rows.items():
            weights[key[part]] += moved + count * _REQUEST_BYTES
        for key, (moved,) in self._written.items():
            weights[key[part]] += moved
        sizes = Counter(key[part] for sums in (self._rows, self._written) for key in sums)
        kept, room = {spared}, MAX_KEYS // 2
        for name, _weight in weights.most_common():
            if name not in (other, spared) and sizes[name] <= room:
                kept.add(name)
                room -= sizes[name]

        def renamed(key: tuple[Any, ...]) -> tuple[Any, ...]:
            return key if key[part] in kept else key[: part.start] + other + key[part.stop :]

        self._rows = _regrouped(self._rows.items(), renamed)
        self._written = _regrouped(self._written.items(), renamed)


def _rows_of(sums_by_key: _Sums) -> list[DeviceRow]:
    return [DeviceRow._make((*key[:-1], *sums, key[-1])) for key, sums in sums_by_key.items()]


def _regrouped(items: Iterable[tuple[Any, Any]], key_of: Callable[[Any], Any]) -> _Sums:
    sums: _Sums = {}
    for key, amounts in items:
        _add(sums, key_of(key), amounts)
    return sums


def _add(sums: _Sums, key: tuple[Any, ...], amounts: tuple[Any, ...]) -> None:
    before = sums.get(key)
    sums[key] = tuple(map(add, before, amounts)) if before else amounts


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _amount(value: Any, limit: int = _MAX_AMOUNT) -> int:
    if not 0 <= value < limit:
        raise ValueError(value)
    return int(value)


def _seconds(value: Any) -> float:
    if not (math.isfinite(value) and value < _MAX_AMOUNT):
        raise ValueError(value)
    # A time below a nanosecond could make a rate infinite.
    return float(value) if value >= 1e-9 else 0.0
