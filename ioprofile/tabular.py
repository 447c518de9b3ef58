"""The one reader of tables that people keep: CSV, TSV or JSON, however they were saved."""

import codecs
import csv
import io
import json
import math
import re
import shlex
import sys
import unicodedata
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import Any

from ioprofile.errors import InputError
from ioprofile.units import bytes_in, parse_duration, split_unit

LARGEST_FILE = 1 << 30
_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 100
_UNKNOWN = {"", "-", "na", "n/a", "nan", "null", "none", "#n/a"}
_HEADER_UNIT = re.compile(r"(.+?) *[(\[]([^()\[\]]{1,12})[)\]]")
_FIGURE = re.compile(r"([-+]?[\d.,' \u00a0\u202f]*\d)(.*)")
_ONE_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SURE_DECIMAL_COMMA = re.compile(
    r"(?:[\d.]*\.\d{3},\d+|\d+,(?:\d{1,2}|\d{4,})|(?:0|\d{4,}),\d+|\d{1,3}(?:\.\d{3}){2,})(?![\d.,])"
)
_SURE_DECIMAL_POINT = re.compile(
    r"(?:[\d,]*,\d{3}\.\d+|\d+\.(?:\d{1,2}|\d{4,})|(?:0|\d{4,})\.\d+|\d{1,3}(?:,\d{3}){2,})(?![\d.,])"
)


def read_text(path: str) -> str:
    """A file ("-" is standard input) in any usual encoding, with line feeds."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(1 << 16)
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if b"\0" in data and not is_wide:
                raise InputError(f"{path} is not text: unpack it, or save it as CSV")
            data += b"".join(islice(iter(lambda: file.read(1 << 24), b""), LARGEST_FILE >> 24))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > LARGEST_FILE:
        raise InputError(f"{path} is over {LARGEST_FILE >> 30} GiB: split it, or keep only its recent rows")
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("utf-16" if is_wide else "cp1252", errors="replace")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))


def column_name(title: str) -> str:
    """`Peak Memory (GiB)` is `peak_memory`."""
    title = title.strip().lower()
    if found := _HEADER_UNIT.fullmatch(title):
        title = found[1]
    return "res:" + title[4:].strip() if title.startswith("res:") else re.sub(r"[\s-]+", "_", title)


class Table:
    """Columns of text by their normalised names. A column that is absent is unknown in every row."""

    def __init__(
        self,
        label: str,
        titles: Sequence[str],
        rows: Sequence[Sequence[str]],
        places: Sequence[int],
        place: str = "line",
    ) -> None:
        self.label = label
        self.notes: list[str] = []
        self.problems: dict[int, str] | None = None  # set it to {} to collect bad cells by row, instead of stopping
        self._places, self._place = places, place
        self._columns: dict[str, Sequence[str]] = {}
        self._units: dict[str, str] = {}
        self._decimal_mark: str | None = None
        for title, cells in zip(titles, zip(*rows, strict=True) if rows else [()] * len(titles), strict=True):
            name = column_name(title)
            if name in self._columns and cells != self._columns[name]:
                raise InputError(f"{label} has two columns named {name}: remove one")
            if name:
                self._columns[name] = cells
            if found := _HEADER_UNIT.fullmatch(title.strip()):
                self._units[name] = found[2].strip()

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def where(self, row: int) -> str:
        return f"{self.label}, {self._place} {self._places[row]}"

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self]:
            raise InputError(f"{self.label} has no column {', '.join(missing)}: it has {', '.join(self.names[:20])}")

    def note_unused(self, known: Collection[str]) -> None:
        """A misspelt column must not pass for an absent one."""
        if unused := [name for name in self._columns if name not in known and not name.startswith("res:")]:
            self.notes.append(f"{self.label}: ignoring the columns {', '.join(unused[:20])}")

    def texts(self, name: str) -> list[str]:
        return list(map(str.strip, self._columns[name])) if name in self else [""] * len(self)

    def keys(self, name: str) -> list[str]:
        """A column in which every row has a value of its own."""
        self.require(name)
        texts, seen = self.texts(name), set()
        for row, text in enumerate(texts):
            if not text or text in seen:
                raise InputError(
                    f"{self.where(row)}: " + (f"the {name} {text!r} is used twice" if text else f"no {name}")
                )
            seen.add(text)
        return texts

    def numbers(self, name: str) -> list[float | None]:
        return self.parsed(name, lambda text: float(text.rstrip("% ")))

    def amounts(self, name: str, binary: bool = False) -> list[float | None]:
        """In bytes. With `binary`, the table's writer means 1024 by KB."""

        def parse(text: str) -> float:
            number, unit = split_unit(text)
            note = f"{self.label}: taking K, M, G and T in {name} for KiB, MiB, GiB and TiB"
            if unit in ("k", "m", "g", "t") and not binary and note not in self.notes:
                self.notes.append(note)
            return number * bytes_in(unit, binary)

        return self.parsed(name, parse)

    def durations(self, name: str) -> list[float | None]:
        return self.parsed(name, parse_duration)

    def parsed(self, name: str, parse: Callable[[str], float], bare: float = 1) -> list[float | None]:
        """Figures that are not negative. A plain number counts `bare` units, and `parse` reads the rest."""
        if name not in self:
            return [None] * len(self)
        cells, unit = self._columns[name], self._units.get(name, "")
        if not unit and self._marks_decimals_with() != ",":
            try:  # the usual case, at a million rows a second
                values = [float(cell) * bare for cell in cells]
                if not values or (min(values) >= 0 and math.isfinite(sum(values))):
                    return list(values)
            except ValueError:
                pass
        return [self._figure(name, row, cell.strip(), unit, parse, bare) for row, cell in enumerate(cells)]

    def _figure(
        self, name: str, row: int, cell: str, unit: str, parse: Callable[[str], float], bare: float
    ) -> float | None:
        if cell.lower() in _UNKNOWN:
            return None
        try:
            text = cell if cell.isdigit() else self._plain(cell)
            is_bare = text[-1].isdigit() and ":" not in text and not re.search(r"[a-df-z]", text, re.IGNORECASE)
            value = float(text) * bare if is_bare and not unit else parse(text + unit if is_bare else text)
            if not 0 <= value < math.inf:
                raise ValueError("it is negative" if value < 0 else "it is too large")
        except (ValueError, OverflowError) as error:
            reason = "it is not a number" if str(error).startswith("could not") else error
            problem = f"{self.where(row)}: cannot use {cell[:40]!r} as {name}, because {reason}"
            if self.problems is None:
                raise InputError(problem) from None
            self.problems.setdefault(row, problem)
            return None
        return value

    def _plain(self, cell: str) -> str:
        """Without the marks between thousands, and with a decimal point."""
        found = _FIGURE.fullmatch(cell.lstrip("'$€£").replace("\u00a0", " "))
        if not found:
            return cell
        figure, mark = re.sub(r"[' \u202f](?=\d{3}(?!\d))", "", found[1]), self._marks_decimals_with()
        if "," in figure and not mark and _ONE_GROUP.fullmatch(figure):
            raise InputError(
                f"{self.label}: the comma in {cell!r} may mark decimals or thousands: write it without, or with a point"
            )
        grouping = "." if mark == "," else ","
        if grouping in figure and not re.fullmatch(rf"[-+]?\d{{1,3}}(?:\{grouping}\d{{3}})+(?:[.,]\d+)?", figure):
            raise ValueError("this file marks decimals in two ways")
        return figure.replace(grouping, "").replace(",", ".") + found[2]

    def _marks_decimals_with(self) -> str:
        """ "." or ",", by the figures that can be read in only one way; "" if there are none."""
        if self._decimal_mark is None:
            columns = (cells for name, cells in self._columns.items() if name not in ("ports", "after", "id", "name"))
            sample = [cell.strip() for cells in columns for cell in cells[:2000] if "," in cell or "." in cell]
            commas, points = (
                sum(map(bool, map(sure.match, sample))) for sure in (_SURE_DECIMAL_COMMA, _SURE_DECIMAL_POINT)
            )
            self._decimal_mark = "," if commas > points else "." if points else ""
        return self._decimal_mark


def read_table(path: str, known: Collection[str]) -> Table:
    return parse_table(read_text(path), path, known)


def parse_table(text: str, label: str, known: Collection[str]) -> Table:
    """The header is the line with the most `known` columns, so titles and remarks may stand above it."""
    if re.match(r"\s*(?:\{|\[\s*[{\]])", text):
        return table_of_objects(parse_json(text, label), label)
    lines = io.StringIO(text)
    skipped, separator = _find_header(list(islice(lines, _HEADER_WITHIN_LINES)), label, known)
    lines.seek(0)
    csv.field_size_limit(1 << 24)
    reader = csv.reader(
        islice(lines, skipped, None), delimiter=separator, skipinitialspace=separator != "\t", strict=separator != "\t"
    )
    rows, places = [], []
    try:
        titles = next(reader)
        width = max((index + 1 for index, title in enumerate(titles) if title.strip()), default=0)
        for row in reader:
            if len(row) != width or not row[0] or row[0][0] in "# -" or row[0] == titles[0]:
                if row == titles or not "".join(row).strip(" \t-+=") or (row[0].startswith("#") and not any(row[1:])):
                    continue
                if any(map(str.strip, row[width:])):
                    raise csv.Error(
                        f"it has {len(row)} cells for {width} columns: quote the cells that hold {separator!r}"
                    )
                if len(row) < width and not text.endswith("\n") and lines.tell() == len(text):
                    raise csv.Error("the file ends in the middle of this row")
                row = (row + [""] * width)[:width]
            rows.append(row)
            places.append(skipped + reader.line_num)
    except csv.Error as error:
        raise InputError(f"{label}, line {skipped + reader.line_num}: {error}") from None
    return Table(label, titles[:width], rows, places)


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
        titles.setdefault(name, key)
    named = ({names[key]: value for key, value in row.items()} for row in document)
    rows = [[_cell(row.get(name)) for name in titles] for row in named]
    table = Table(label, list(titles.values()), rows, range(1, len(rows) + 1), "row")
    table._decimal_mark = "."
    return table


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return shlex.join(map(_cell, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
