"""JSON and CSV, for every command."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from ioprofile.report.text import visible

Record = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_json(stream: TextIO, kind: str, rows: Iterable[Record], **beside: object) -> None:
    """One `ioprofile.<kind>` object, in ASCII, with a row to a line. `beside` stands next to `rows`."""
    encode = json.JSONEncoder(allow_nan=False).encode
    stream.write(f'{{"format": {encode(f"ioprofile.{kind}")}, "version": 1, "rows": [')
    separator = "\n  "
    for row in rows:
        stream.write(separator + encode(row))
        separator = ",\n  "
    stream.write("\n]")
    for key, value in beside.items():
        stream.write(f", {encode(key)}: {encode(value)}")
    stream.write("}\n")


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Record]) -> None:
    """A header and a line for each row. What is unknown is empty, and no text is a formula to a spreadsheet."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def _csv_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
