"""Read histories of any known format into one."""

import os
from collections.abc import Callable, Iterable

from ioprofile.history.plain import parse_plain
from ioprofile.history.record import History
from ioprofile.history.store import is_own, parse_own
from ioprofile.tabular import read_text

# (detect(text), parse(text, label)), tried in order. What none detects is read as a plain table.
FORMATS: list[tuple[Callable[[str], bool], Callable[[str, str], History]]] = [
    (is_own, parse_own),
]


def read_histories(paths: Iterable[str]) -> History:
    whole, seen = History(), set()
    for path in paths:
        if os.path.realpath(path) in seen:
            whole.notes.append(f"{path} is given twice, and counts once")
            continue
        seen.add(os.path.realpath(path))
        text = read_text(path, is_damaged_text=is_own)  # a crash can leave zero bytes in our own file
        part = next((parse for detect, parse in FORMATS if detect(text)), parse_plain)(text, path)
        whole.records += part.records
        whole.unusable += part.unusable
        whole.notes += part.notes
    return whole
