"""Single calls, as records for JSON and as a list under the table."""

from collections.abc import Iterator
from typing import TextIO

from ioprofile.aggregate.table import Event
from ioprofile.report.tables import NOTHING, Column, write_table
from ioprofile.text import human_seconds

_COLUMNS = [
    *(Column(title, numeric=True) for title in ("time", "start", "thread", "bytes", "offset")),
    *map(Column, ("call", "error", "filename")),
]


def event_records(events: list[Event]) -> Iterator[dict[str, object]]:
    return (event._asdict() for event in events)


def write_events(stream: TextIO, events: list[Event]) -> None:
    if events:
        stream.write("\nSlowest calls\n")
        write_table(stream, _COLUMNS, list(map(_cells, sorted(events, key=lambda event: -(event.seconds or 0)))))


def _cells(event: Event) -> list[str]:
    took = "?" if event.seconds is None else human_seconds(event.seconds)
    start = None if event.start is None else f"{event.start:.6f}"
    cells = took, start, event.thread, event.bytes, event.offset, event.call, event.errno, event.filename
    return [NOTHING if cell is None else str(cell) for cell in cells]
