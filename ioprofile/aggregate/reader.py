"""Read captures, saved or live, into the calls table."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, compress
from typing import TYPE_CHECKING

from ioprofile.aggregate import limits, ranges
from ioprofile.aggregate.columns import values_of
from ioprofile.aggregate.magic import MAGIC
from ioprofile.aggregate.merge import merge
from ioprofile.aggregate.names import name_rows
from ioprofile.aggregate.sources import Source
from ioprofile.aggregate.strace import per_thread
from ioprofile.aggregate.strace.log import LogReader
from ioprofile.aggregate.table import CallsTable, Coverage, Query
from ioprofile.errors import CannotAnswerError, InputError
from ioprofile.notes import Notes
from ioprofile.text import counted

if TYPE_CHECKING:
    from ioprofile.aggregate.framed import FramedReader

# A Progress takes a description and the total, if that is known. It yields a function that takes
# the amount done.
Progress = Callable[[str, float | None], AbstractContextManager[Callable[[float], None]]]

# The calls that each counter of /proc/PID/io counts.
_ACCOUNTED_CALLS = {
    "rchar": {"read", "readv", "pread64", "preadv", "preadv2"},
    "wchar": {"write", "writev", "pwrite64", "pwritev", "pwritev2"},
}


class StreamReader:
    """Takes the bytes of one capture as they come."""

    def __init__(self, query: Query, label: str = "the capture", is_endless: bool = False) -> None:
        """With `is_endless`, fewer names are remembered, so that memory stays low."""
        self._is_endless = is_endless
        self._asked, self._label = query, label
        # The query's clock times become offsets once the head shows when the capture began.
        self._query = query
        self._head = b""
        self._reader: LogReader | FramedReader | None = None
        # These tables come from earlier captures of the other format, joined with cat.
        self._earlier: list[CallsTable] = []

    def feed(self, data: bytes) -> None:
        with _within_memory(self._label):
            while data:
                if self._reader:
                    self._reader.feed(data)
                else:
                    self._head += data
                    if len(self._head) >= len(MAGIC) and not self._waits_for_start():
                        self._reader_for_head()
                data = self._take_rest()

    def _take_rest(self) -> bytes:
        """End the reader if it has met the other format, and return the unread bytes."""
        if not self._reader or not self._reader.rest:
            return b""
        rest = self._reader.rest
        self._earlier += self._tables_of(self._reader)
        limits.require_few_sections(self._label, len(self._earlier))
        limits.require_room(self._label, rows=sum(table.size for table in self._earlier))
        self._reader, self._head = None, b""
        return rest

    def _tables_of(self, reader: "LogReader | FramedReader") -> list[CallsTable]:
        try:
            return reader.finish()
        except InputError as error:
            if not self._earlier or isinstance(error, limits.TableFullError):
                raise
            self._earlier[-1].coverage.notes.append(
                f"{self._label} is damaged: what follows one of its captures is no capture, and is left out"
            )
            return []

    def _waits_for_start(self) -> bool:
        if not self._asked.has_clock_times or len(self._head) > ranges.MAX_HEAD_BYTES:
            return False
        return ranges.start_in(self._head, self._head.startswith(MAGIC)) is None

    @property
    def ignores_the_rest(self) -> bool:
        return self._reader is not None and not isinstance(self._reader, LogReader) and self._reader.is_damaged

    def finish(self) -> CallsTable:
        return ranges.note_range(self.finish_part(), self._asked)

    def finish_part(self) -> CallsTable:
        """Like `finish`, but with no note on the range, as this may be one of many captures."""
        with _within_memory(self._label):
            while not self._reader:
                self._reader_for_head()
                self.feed(self._take_rest())
            tables = self._earlier + self._tables_of(self._reader)
            if self._asked.has_clock_times and len(tables) > 1:
                raise CannotAnswerError(
                    f"{self._label} joins several captures, so clock times cannot be placed in it",
                    "give each capture as a file of its own, or give seconds",
                )
            return merge([_narrowed(table, self._asked, self._query, self._label) for table in tables])

    def take(self) -> CallsTable:
        """Return the rows since the last call and the coverage so far, for a live view."""
        with _within_memory(self._label):
            if self._reader is None:
                return CallsTable([], Coverage(""))
            return name_rows(self._reader.take(), self._query)

    def _reader_for_head(self) -> "LogReader | FramedReader":
        reader: LogReader | FramedReader
        is_framed = self._head.startswith(MAGIC)
        if self._asked.has_clock_times:
            start = ranges.start_in(self._head, is_framed)
            self._query = ranges.placed(self._asked, start, self._label, whole_seconds=is_framed)
        if is_framed:
            from ioprofile.aggregate import framed

            if self._is_endless:
                reader = framed.FramedReader(self._query, self._label, framed.LIVE_NAMES)
            else:
                reader = framed.FramedReader(self._query, self._label)
        else:
            reader = LogReader(self._query, self._label)
        self._reader = reader
        reader.feed(self._head)
        return reader


def no_progress(description: str, total: float | None) -> AbstractContextManager[Callable[[float], None]]:
    return nullcontext(lambda done: None)


def files_of(*names: str) -> list[str]:
    """The files that `read_named` would read for these names."""
    paths = []
    for name in names:
        paths += per_thread.members_of(name) or [name]
    return paths


def read_named(names: Sequence[str], query: Query, notes: Notes, progress: Progress = no_progress) -> CallsTable:
    """Read captures as a user names them.

    A name is a file, "-" for standard input, or the prefix of a strace -ff set.
    """
    paths = []
    for name in names:
        members = per_thread.members_of(name)
        if members:
            notes.append(f"reading {name} as a strace -ff set of {counted(len(members), 'file')}")
        paths += members or [name]
    total_bytes = None
    if all(path != "-" and os.path.isfile(path) for path in paths):
        total_bytes = sum(os.path.getsize(path) for path in paths)
    with progress("Reading", total_bytes) as update:
        return read_captures(paths, query, update, notes)


def read_captures(
    paths: Iterable[str | os.PathLike[str]],
    query: Query,
    progress: Callable[[int], None] | None = None,
    notes: Notes | None = None,
) -> CallsTable:
    """Read files ("-" is standard input) into one table.

    `progress` gets the stored bytes read so far.
    """
    done = 0

    def on_read(size: int) -> None:
        nonlocal done
        done += size
        if progress:
            progress(done)

    sources = [Source(os.fspath(path), on_read, notes) for path in paths]
    if not sources:
        raise InputError("no capture to read", "name at least one file")
    tables: list[CallsTable] = []
    rows = 0

    def keep(table: CallsTable) -> None:
        nonlocal rows
        rows += table.size
        limits.require_room("this set of captures", rows=rows)
        tables.append(table)

    sets: dict[str, dict[int, Source]] = {}
    for source in sources:
        if os.path.isfile(source.path) and (member := per_thread.membership(source.path)):
            prefix, thread = member
            threads = sets.setdefault(prefix, {})
            if thread not in threads:
                threads[thread] = source
                continue
        keep(_read_one(source, query))
    for stem, members in sets.items():
        with _within_memory(stem):
            keep(_read_set(stem, members, query))
    table = merge(tables)
    table.coverage.partial |= any(source.cut_off for source in sources)
    return ranges.note_range(table, query)


def _read_set(stem: str, members: dict[int, Source], asked: Query) -> CallsTable:
    query = asked
    if asked.has_clock_times:
        heads = (next(Source(member.path).chunks(4096), b"") for member in members.values())
        start = ranges.earliest([ranges.start_in(head, is_framed=False) for head in heads])
        query = ranges.placed(asked, start, stem)
    return _narrowed(per_thread.read_set(members, query), asked, query, stem)


def _narrowed(table: CallsTable, asked: Query, query: Query, label: str) -> CallsTable:
    """Fit the table's duration to the query's range, and name its rows.

    The counters of /proc/PID/io are dropped if the rows cannot be compared with them.
    """
    table.clock = table.started or table.clock
    ranges.require_one_meaning(asked, query, table, label)
    table.since, table.whole_seconds = query.since, table.coverage.duration_seconds
    table.coverage.duration_seconds = query.seconds_within(table.coverage.duration_seconds)
    if query.is_filtered or _lacks_a_process(table):
        table.accounted = None
    return name_rows(table, query)


def _lacks_a_process(table: CallsTable) -> bool:
    """Whether the rows hold far more bytes than /proc/PID/io counted.

    That happens when a process is orphaned, since its counters then leave the tree. The factor of
    two allows for calls at the capture's edges, which are in the rows but not between the two
    readings of the counters.
    """
    if table.accounted is None:
        return False
    for counter, calls in _ACCOUNTED_CALLS.items():
        is_counted = map(calls.__contains__, values_of(table.rows, "call"))
        bytes_in_rows = sum(compress(values_of(table.rows, "bytes"), is_counted))
        if bytes_in_rows > 2 * table.accounted[counter]:
            return True
    return False


def _read_one(source: Source, query: Query) -> CallsTable:
    pieces = source.pieces()
    reader = StreamReader(query, source.label)
    unnamed = None
    for name, piece in pieces:
        if name:
            return _read_sources(chain([(name, piece)], pieces), query, source.label, unnamed)
        unnamed = reader
        reader.feed(piece)
        if reader.ignores_the_rest:
            break
    return reader.finish_part()


def _read_sources(
    pieces: Iterable[tuple[str, bytes]], query: Query, label: str, unnamed: StreamReader | None
) -> CallsTable:
    """Read a log whose line prefixes name pods, hosts or files, as kubectl and pdsh write them.

    Each of those sources has its own processes and descriptors.
    """
    from ioprofile.aggregate.strace.side_by_side import Pids, joined

    pids = Pids()
    readers = {"": unnamed} if unnamed else {}
    for name, piece in pieces:
        if name not in readers:
            readers[name] = StreamReader(pids.query_for(len(readers), query), label)
        readers[name].feed(piece)
    tables = {name: reader.finish_part() for name, reader in readers.items()}
    limits.require_room(label, rows=sum(table.size for table in tables.values()))
    if len(tables) == 1:
        return tables.popitem()[1]
    return joined(label, tables, pids)


@contextmanager
def _within_memory(label: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(f"out of memory while reading {label}", "split it, or ask for less detail") from error
