"""Tell from its first bytes how a task's input is compressed."""

from ioprofile.aggregate.sources import CODECS_BY_MAGIC

MAGIC_BYTES = 6


def codec_of(head: bytes) -> str | None:
    if head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5:  # one of 16 kinds of skippable frame, as pzstd writes
        return "zstd"
    codec = next((name for magic, name in CODECS_BY_MAGIC.items() if head.startswith(magic)), None)
    return None if codec == "bzip2" and not head[3:4].isdigit() else codec  # text may begin with BZh too
