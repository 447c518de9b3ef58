from collections.abc import Callable

class Scanner:
    """Follows one strace log. Raises MemoryError past `memory_limit`, and is unusable after any error."""

    def __init__(
        self,
        calls: list[tuple[str | int, ...]],
        options: int,
        identify: Callable[[bytes, int], int],
        memory_limit: int,
        since: int,
        until: int,
        /,
    ) -> None:
        """`identify(name, hint)` numbers each file and errno once; -1 drops a file's calls."""
    def list_plain_files(self, files: list[str], prefixes: tuple[bytes, ...], /) -> None:
        """Number each absolute path by appending it to `files`. Only one with such a prefix goes to `identify`."""
    def feed(self, data: bytes, position: int, last: bool, pid: int, until: int, /) -> tuple[int, int, int]:
        """Scan whole lines. Returns where it stopped, why, and the time of the line that was later than `until`."""
    def declare_descriptor(self, pid: int, fd: int, name: bytes, hint: int, /) -> None:
        """What was open before the log began; `fd` -1 is the working directory."""
    def declare_rows(self, listing: bytes, position: int, /) -> int:
        """Take lsof's rows for regular files with plain names. Returns where the first other line begins."""
    def declare_start(self, nanoseconds: int, /) -> None:
        """When the capture began, which is otherwise taken from its first line."""
    def declare_thread(self, pid: int, tid: int, /) -> None: ...
    def declare_mapping(self, pid: int, start: int, end: int, name: bytes, /) -> None: ...
    def declare_call(self, pid: int, tid: int, call: str, name: bytes, nanoseconds: int, /) -> None:
        """A call that began before the capture, so that the log has no line for it."""
    def add_fold(self, detail: int, /) -> None:
        """Fold the calls into one more table."""
    def take_rows(self, fold: int, /) -> bytes:
        """A table's packed rows since the last call."""
    def take_columns(self, fold: int, /) -> list[tuple[int, bytes]]:
        """The same by field: the width of its integers, and those. A field that never varies has only one."""
    def held(self) -> tuple[tuple[int, ...], int]:
        """The rows of each fold, and the bytes of memory in use."""

    def take_events(self) -> bytes: ...
    def take_namings(self) -> bytes:
        """The packed process, thread and name of each thread that got a name since the last call."""
    def unfinished(self) -> bytes:
        """The calls on files that have not returned so far, packed as events."""
    def left_out(self) -> bytes:
        """The nanoseconds of each call that is left out, packed in the order of `calls`."""
    def finish(self) -> None: ...
    def counters(self) -> dict[str, int]: ...
    def times_seen(self, call: str, /) -> int: ...
    def start_folder(self) -> bytes:
        """The first working directory, if the log named it only after it was used."""
