"""Open a saved capture however it was stored: compressed, piped, or saved again by an editor."""

import codecs
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import IO, Any

from ioprofile.errors import InputError

CHUNK_BYTES = 1 << 18  # stays in the CPU cache between the read and the scan
CODECS_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2"}


class _Counted(io.RawIOBase):
    """Reports how much is read, and gives back the bytes that were read to detect the format."""

    def __init__(self, stream: IO[bytes], head: bytes, on_read: Callable[[int], None]) -> None:
        self._stream, self._head, self._on_read = stream, head, on_read

    def readable(self) -> bool:
        return True

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        data += self._stream.read(size - len(data))
        self._on_read(len(data))
        return data


class Source:
    """The plain bytes of a file, or of standard input for "-"."""

    def __init__(self, path: str, on_read: Callable[[int], None] = lambda size: None) -> None:
        self.path = path
        self.label = "standard input" if path == "-" else path
        self.cut_off = False  # its compressed data stopped short
        self._on_read = on_read

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        try:
            with nullcontext(sys.stdin.buffer) if self.path == "-" else open(self.path, "rb") as file:
                head = file.read(6)
                codec = next((name for magic, name in CODECS_BY_MAGIC.items() if head.startswith(magic)), None)
                stored = _Counted(file, head, self._on_read)
                plain = self.decompressed(stored, codec, size) if codec else iter(lambda: stored.read(size), b"")
                yield from _with_line_feeds(_without_byte_order_mark(plain))
        except OSError as error:
            raise InputError(f"cannot read {self.label}: {error.strerror or error}") from error

    def decompressed(self, stored: Any, codec: str, size: int) -> Iterator[bytes]:
        import bz2
        import gzip
        import lzma
        import zlib

        try:
            if codec == "zstd":
                yield from _zstd_chunks(stored)
            else:
                opener: Any = {"gzip": gzip.open, "xz": lzma.open, "bzip2": bz2.open}[codec]
                with opener(stored) as stream:
                    yield from iter(lambda: stream.read1(size), b"")
        except EOFError:
            self.cut_off = True
        except (OSError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self.label} is a damaged {codec} file ({error}): copy it again") from error


def _zstd_chunks(stored: _Counted) -> Iterator[bytes]:
    """zstandard's own reader ends silently on a cut frame, so the frames are followed here."""
    import zstandard

    frame = None
    # Four bytes can stand for 128 KiB, so small steps bound what one step returns.
    for data in iter(lambda: stored.read(1024), b""):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            try:
                plain = frame.decompress(data)
            except zstandard.ZstdError as error:
                raise ValueError(error) from error
            yield from (plain[start : start + CHUNK_BYTES] for start in range(0, len(plain), CHUNK_BYTES))
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError


def _without_byte_order_mark(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    only_returns = b"\n" not in first and first.count(b"\r") > 1
    for chunk in chain([first], chunks):
        yield chunk.replace(b"\r", b"\n") if only_returns else chunk
