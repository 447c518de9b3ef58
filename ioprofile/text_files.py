"""Read a whole text file, however it was saved, within the limits of docs/limits.md."""

import codecs
import io
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain

from ioprofile.compression import MAGIC_BYTES, codec_of, stream_of, unpacked
from ioprofile.errors import InputError

LARGEST_FILE = 1 << 30
MOST_LINES = 30_000_000
MOST_ZERO_BYTES = 16 << 20  # a crash leaves a few blocks of them
_PIECE = 1 << 22
_SMALL_FILE = 1 << 25
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_FENCED = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)


def read_text(
    path: str,
    is_damaged_text: Callable[[str], bool] = lambda start: False,
    check_start: Callable[[str], object] = lambda start: None,
) -> str:
    """A file ("-" is standard input) in any usual encoding, compressed or not, with line feeds.

    One with zero bytes is refused, unless `is_damaged_text` knows its start. `check_start` may refuse a large file
    before the rest is read.
    """

    def pieces_of(file: io.BufferedIOBase) -> Iterator[bytes]:
        first = file.read(_PIECE)
        start, is_wide = first[: 1 << 16], first.startswith(_WIDE_MARKS)
        is_binary = b"\0" in start and not is_wide and not is_damaged_text(start.decode("utf-8-sig", "replace"))
        if is_binary or codec_of(start):
            raise InputError(f"{path} is not text: unpack it, or save it as CSV")
        if len(first) == _PIECE:
            check_start(_decoded(first[: first.rfind(b"\n") + 1 + is_wide or None]))
        piece, size, lines, zeros = first, 0, 0, 0
        while piece:
            size += len(piece)
            lines += piece.count(b"\n") or piece.count(b"\r")
            zeros += piece.count(b"\0\0\0\0") * 4 if b"\0" in piece else 0
            _require_within(path, size, lines, zeros)
            yield piece
            piece = file.read(_PIECE)

    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as raw:
            head = raw.read(MAGIC_BYTES)
            stored = stream_of(chain([head], iter(lambda: raw.read(_PIECE), b"")))
            if not (codec := codec_of(head)):
                return _decoded(b"".join(pieces_of(stored)))
            packed = _whole(stored, path)

        def plain() -> io.BufferedReader:
            return stream_of(unpacked(io.BytesIO(packed), codec, path))

        # An archive that unpacks to much is measured first, so that one past the limits takes no memory.
        if len(plain().read(_SMALL_FILE)) == _SMALL_FILE:
            for _ in pieces_of(plain()):
                pass
        return _decoded(b"".join(pieces_of(plain())))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _whole(file: io.BufferedIOBase, path: str) -> bytes:
    data = bytearray()
    while piece := file.read(_PIECE):
        data += piece
        _require_within(path, len(data))
    return bytes(data)


def _require_within(path: str, size: int, lines: int = 0, zeros: int = 0) -> None:
    if zeros > MOST_ZERO_BYTES:
        raise InputError(f"{path} is not text: it has over {MOST_ZERO_BYTES >> 20} MiB of zero bytes")
    if size > LARGEST_FILE or lines > MOST_LINES:
        limit = f"{LARGEST_FILE >> 30} GiB" if size > LARGEST_FILE else f"{MOST_LINES:,} lines"
        raise InputError(f"{path} is over {limit}: split it, or keep only its recent rows")


def _decoded(data: bytes) -> str:
    is_wide = data.startswith(_WIDE_MARKS)
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("utf-16" if is_wide else "cp1252", errors="replace")
    del data
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    return "\n" + fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
