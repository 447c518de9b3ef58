"""The one reader of tables that people keep: CSV, TSV or JSON, however they were saved."""

import codecs
import csv
import gzip
import io
import json
import math
import re
import shlex
import sys
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

from ioprofile.columns import Table as Table
from ioprofile.columns import column_name as column_name
from ioprofile.columns import column_unit
from ioprofile.errors import InputError

LARGEST_FILE = 1 << 30
_Part = TypeVar("_Part")
_PIECE = 1 << 20
_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 100
_ROW_COUNT = re.compile(r"\(\d+ rows?\)")
_FENCED = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)
_JSON_START = re.compile(r"\s*(?:(?://|#).*\n\s*){0,100}(?:\{|\[\s*[{\]])")


def read_text(path: str, is_damaged_text: Callable[[str], bool] = lambda start: False) -> str:
    """A file ("-" is standard input) in any usual encoding, gzipped or not, with line feeds.

    One with zero bytes is refused, unless `is_damaged_text` knows its start.
    """
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            data = file.read(1 << 16)
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if b"\0" in data and not is_wide and not is_damaged_text(data.decode("utf-8-sig", "replace")):
                raise InputError(f"{path} is not text: unpack it, or save it as CSV")
            data += b"".join(islice(iter(lambda: file.read(1 << 24), b""), LARGEST_FILE >> 24))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or cut-off gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path} is over {LARGEST_FILE >> 30} GiB: split it, or keep only its recent rows")
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("utf-16" if is_wide else "cp1252", errors="replace")
    del data
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    return "\n" + fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def read_table(path: str, known: Collection[str]) -> Table:
    return parse_table(read_text(path), path, known)


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def parse_table(text: str, label: str, known: Collection[str]) -> Table:
    """The header is the line with the most `known` columns, so titles and remarks may stand above it."""
    return convert_table(text, label, known, lambda table: table)[0]


def convert_table(
    text: str,
    label: str,
    known: Collection[str],
    convert: Callable[[Table], _Part],
    block_rows: int | None = None,
    lenient: bool = False,
) -> list[_Part]:
    """Hands over `block_rows` rows at a time, since the cells of a whole file take many times its size.

    With `lenient`, a row that does not fit the header goes to `Table.broken`, and of two columns with one name, where
    one has units and the other bare figures, the bare one counts.
    """
    if is_json(text):
        return [convert(table_of_objects(parse_json(text, label), label))]
    skipped, separator = _find_header(first_lines(text), label, known)
    try:
        return list(map(convert, _delimited(text, label, skipped, separator, True, block_rows, lenient)))
    except InputError:
        if separator not in "\t|" or '"' not in text:
            raise
    # Most writers of these quote nothing.
    return list(map(convert, _delimited(text, label, skipped, separator, False, block_rows, lenient)))


def first_lines(text: str) -> list[str]:
    """Those among which a header may stand."""
    return text[:_PIECE].split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]


def pieces(text: str) -> Iterator[str]:
    """Whole lines, about a megabyte at a time."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PIECE) + 1 or len(text)
        yield text[start:end]
        start = end


def _delimited(
    text: str, label: str, skipped: int, separator: str, quoted: bool, block_rows: int | None, lenient: bool
) -> Iterator[Table]:
    csv.field_size_limit(1 << 24)
    reader = csv.reader(
        islice(chain.from_iterable(map(io.StringIO, pieces(text))), skipped, None),
        delimiter=separator,
        skipinitialspace=separator != "\t",
        strict=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    unfinished_line = None if text.endswith("\n") else text.count("\n") + 1
    rows: list[list[str]] = []
    places: list[int] = []
    broken: list[str] = []
    doubts: dict[str, list[int]] = {}
    table: Table | None = None

    def block() -> Table:
        # Spreadsheets write semicolons where the comma marks decimals, and the point thousands.
        made = Table(label, titles[:width], rows, places, points_may_group=separator == ";", prefer_bare=lenient)
        made.broken = broken
        if table is not None:
            made.follow(table)
        return made

    try:
        titles = next(reader)
        width = max((index + 1 for index, title in enumerate(titles) if title.strip()), default=0)
        for row in reader:
            place = skipped + reader.line_num
            if len(row) != width or not row[0] or row[0][0] in "# -(\ufeff" or row[0] == titles[0]:
                joined = "".join(row).strip()
                if not joined.strip(" \t-+=:") or _ROW_COUNT.fullmatch(joined):
                    continue
                if [row[0].lstrip("\ufeff"), *row[1:]] == titles:
                    continue
                if re.match(r"\s*#(?!\d|DIV/0!|N/A|NAME\?|NUM!|REF!|VALUE!)", row[0]):
                    if any(row[1:]):
                        doubts.setdefault("left out as a comment, for its #", []).append(place)
                    continue
                fault = None
                if any(map(str.strip, row[width:])):
                    fault = f"it has {len(row)} cells for {width} columns: quote the cells that hold {separator!r}"
                elif len(row) < width and place == unfinished_line:
                    fault = "the file ends in the middle of this row"
                elif len(row) == 1 < width and lenient:
                    fault = f"it has 1 cell for {width} columns"
                elif len(row) < width:
                    doubts.setdefault("too few cells, so the last columns are taken as unknown", []).append(place)
                if fault:
                    if not lenient:
                        raise csv.Error(fault)
                    broken.append(f"{label}, line {place}: {fault}")
                    continue
                row = (row + [""] * width)[:width]
            if len(rows) == block_rows:
                yield (table := block())
                rows, places, broken = [], [], []
            rows.append(row)
            places.append(place)
    except csv.Error as error:
        raise InputError(f"{label}, line {skipped + reader.line_num}: {error}") from None
    if _ends_in_total(rows, is_whole=table is None):
        rows.pop()
        doubts["left out as the total of the rows above"] = [places.pop()]
    table = block()
    for doubt, (first, *others) in doubts.items():
        table.notes.append(f"{label}, line {first}{f' and {len(others):,} more' if others else ''}: {doubt}")
    yield table


def _ends_in_total(rows: list[list[str]], is_whole: bool) -> bool:
    """By its name and a sum that comes out, since a task may be named `total`. A last block has only the name."""
    if not rows or rows[-1][0].strip(" :").lower() not in ("total", "totals", "grand total", "sum"):
        return False
    if any(row[0] == rows[-1][0] for row in rows[:-1]):
        return False
    if not is_whole:
        return True
    for cells in zip(*rows, strict=True):
        with suppress(ValueError):
            *parts, total = (float(cell.replace(",", ".") or 0) for cell in cells)
            if total and math.isclose(sum(parts), total, rel_tol=1e-3):
                return True
    return False


def _find_header(lines: list[str], label: str, known: Collection[str]) -> tuple[int, str]:
    def known_columns(place: tuple[int, str]) -> int:
        cells = lines[place[0]][:100_000].split(place[1])
        return len(
            {
                name
                for cell in cells
                if (name := column_name(cell.strip().strip('"'))) in known or name.startswith("res:")
            }
        )

    places = [(number, separator) for number in range(len(lines)) for separator in _SEPARATORS]
    best = max(places, key=known_columns, default=None)
    if best is None or not known_columns(best):
        cause = "has no header" if "".join(lines).strip() else "is empty"
        raise InputError(f"{label} {cause}: it needs a line of column names, such as {', '.join(list(known)[:4])}")
    # With one known column, every separator ties: take the one that the line has.
    ties = [(best[0], each) for each in _SEPARATORS if known_columns((best[0], each)) == known_columns(best)]
    return max(ties, key=lambda place: lines[place[0]].count(place[1]))


def parse_json(text: str, label: str) -> Any:
    """One value; or, where several follow one another as in JSON Lines, a list of them."""
    decoder, values, position = json.JSONDecoder(object_pairs_hook=_without_repeats), [], 0
    try:
        while found := re.compile(r"\S").search(text, position):
            value, position = decoder.raw_decode(text, found.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label} is not valid JSON: {error}") from None
    return values[0] if len(values) == 1 else values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and (twice := [key for key, value in pairs if fields[key] != value]):
        raise ValueError(f"the key {twice[0]!r} has two values")
    return fields


def table_of_objects(document: Any, label: str) -> Table:
    """A list of objects, alone or as the one such list in an object (`rows` in ioprofile's own output)."""
    if isinstance(document, dict):
        lists = [
            value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        document = document.get("rows", lists[0] if len(lists) == 1 else [document])
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise InputError(f"{label} is not a table: give a JSON list of objects, one for each row")
    titles: dict[str, str] = {}
    names = {key: column_name(key) for key in dict.fromkeys(key for row in document for key in row)}
    for key, name in names.items():
        if column_unit(titles.setdefault(name, key)) != column_unit(key):
            raise InputError(f"{label} has both {titles[name]!r} and {key!r}: use one key, with one unit")
    try:
        named = [_without_repeats([(names[key], value) for key, value in row.items()]) for row in document]
    except ValueError as error:
        raise InputError(f"{label}: {error} in one row: remove one") from None
    rows = [[_cell(row.get(name)) for name in titles] for row in named]
    return Table(label, list(titles.values()), rows, range(1, len(rows) + 1), "row", decimal_mark=".")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return shlex.join(map(_cell, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
