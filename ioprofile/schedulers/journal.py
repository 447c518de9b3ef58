"""What was sent for a plan, so that nothing is sent twice: a line of JSON before each request, and one after."""

import fcntl
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ioprofile.errors import InputError, IoprofileError
from ioprofile.schedulers.base import Request, Scheduler, SchedulerError

FORMAT = "ioprofile.journal"
VERSION = 1
_OPENING = json.dumps({"format": FORMAT})[:-1].encode()
_CLOSING = re.compile(rb'"time": [\d.]+}')
_TEXTS = ("plan", "to", "destination", "key")


class Journal:
    """The part of a journal that is about one plan and one destination."""

    def __init__(self, path: str, plan: str, to: str, destination: str) -> None:
        self.path = path
        self.sent: dict[str, str] = {}
        self.tried: set[str] = set()  # also at other destinations: two spellings may mean one cluster
        self.elsewhere: dict[str, str] = {}  # the other destination at which a request was tried
        self._scope = {"plan": plan, "to": to, "destination": destination}
        self._descriptor = -1
        self._is_torn = False

    def read(self) -> None:
        try:
            with open(self.path, "rb") as stream:
                for number, line in enumerate(stream.read().splitlines(keepends=True), 1):
                    self._is_torn = not line.endswith(b"\n")
                    record = self._parse(line.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0"), number)
                    if record and all(record[name] == self._scope[name] for name in ("plan", "to")):
                        self.tried.add(record["key"])
                        if record["destination"] != self._scope["destination"]:
                            self.elsewhere[record["key"]] = record["destination"]
                        elif record["name"] is not None:
                            self.sent[record["key"]] = record["name"]
        except FileNotFoundError:
            pass

    @contextmanager
    def locked(self, on_wait: Callable[[], None]) -> Iterator[None]:
        try:
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            raise IoprofileError(
                f"cannot keep the journal {self.path}: {error.strerror}; move the plan to a folder that you can write"
            ) from None
        try:
            # A client program that outlives us keeps the lock until its request has arrived.
            os.set_inheritable(self._descriptor, True)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self.read()
            yield
        finally:
            os.close(self._descriptor)

    def record(self, key: str, name: str | None) -> None:
        """Without a name, the intent to send."""
        record = {"format": FORMAT, "version": VERSION, **self._scope, "key": key, "name": name, "time": time.time()}
        line = b"\n" * self._is_torn + json.dumps(record).encode() + b"\n"
        while line:
            line = line[os.write(self._descriptor, line) :]
        os.fsync(self._descriptor)
        self._is_torn = False
        self.tried.add(key)
        if name is not None:
            self.sent[key] = name

    def _parse(self, line: bytes, number: int) -> dict[str, Any] | None:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            # A write that was cut short: nothing was sent after half an intent, and half an answer is asked again.
            if _OPENING.startswith(line[: len(_OPENING)]) and not _CLOSING.search(line):
                return None
            record = None
        if isinstance(record, dict) and record.get("format") == FORMAT and isinstance(record.get("version"), int):
            if record["version"] > VERSION:
                raise InputError(f"{self.path} was written by a newer ioprofile: upgrade to read it")
            has_name = isinstance(record.get("name", 0), str | None)
            if has_name and all(isinstance(record.get(name), str) for name in _TEXTS):
                return record
        raise InputError(f"line {number} of {self.path} is not a journal's, so what was sent is unknown: restore it")


def deliver(scheduler: Scheduler, requests: Iterable[Request], journal: Journal) -> Iterator[tuple[Request, str]]:
    """Each request once it has arrived, and how: "sent" now, "skipped" as recorded, or "found" at the scheduler."""
    for request in requests:
        if request.key in journal.sent:
            yield request, "skipped"
            continue
        try:
            asked = request._replace(went_elsewhere=request.key in journal.elsewhere)
            name = scheduler.find(asked) if request.key in journal.tried else None
            status = "sent" if name is None else "found"
            if name is None:
                journal.record(request.key, None)
                name = scheduler.send(request, journal.sent)
        except SchedulerError as error:
            raise SchedulerError(f"{error}; a rerun sends only what is left") from error
        journal.record(request.key, name)
        yield request, status
