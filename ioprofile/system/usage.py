"""What a launched tree of processes uses, from /proc and rusage.

It needs no privilege and traces nothing.
"""

import contextlib
import os
import re
import stat
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from ioprofile.system.launch import Launch
from ioprofile.system.process import Process, all_processes, numbered_entries, proc_text, tree_of
from ioprofile.system.raw_call import prctl

_MIN_PAUSE_SECONDS = 0.001
_MAX_PAUSE_SECONDS = 0.05
# After the first moments, this holds sampling to about 3% of one core.
_PAUSE_PER_WORK = 30
# The forked interpreter may still touch this much memory between the gate and exec.
_EXEC_SLACK = 2 << 20
# The kernel stamps files with a coarse clock.
_CLOCK_SLACK_NS = 20_000_000
_PR_SET_CHILD_SUBREAPER = 36
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


class Usage(NamedTuple):
    started: float
    wall_seconds: float
    cpu_seconds: float
    # This is None if the process was small and ended before the first sample.
    peak_memory_bytes: int | None
    disk_bytes: int
    # These are the counters of /proc/PID/io. The dict is empty if they cannot be read.
    io: dict[str, int]
    left_running: int  # This counts the descendants that outlived the command.


class Meter:
    """Measures a launched command and its descendants.

    Create it while the command is still at the gate. Then call `release`, `join`, `Launch.wait` and
    `usage`, in that order.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch, self._members = launch, [launch.process]
        pid = launch.process.pid
        # exec leaves the forked interpreter's peak in rusage, so a figure up to this says nothing
        # of the command.
        self._interpreter_bytes = _memory(f"{pid}/status").get("VmHWM", 0) + _EXEC_SLACK
        self._cpu_before = int(proc_text(f"{pid}/schedstat").partition(" ")[0] or 0) / 1e9
        self._io_file: int | None = None
        # The file is opened now, because a zombie's files belong to root.
        with contextlib.suppress(OSError):
            self._io_file = os.open(f"/proc/{pid}/io", os.O_RDONLY)
        self._io_before = self._io_after = self._counters()
        self._files = _WrittenFiles(pid)
        # The command's rusage leaves out the CPU time and I/O of the orphans that we adopt.
        self._orphans: dict[Process, tuple[float, dict[str, int]]] = {}
        self._peak = 0
        self._ended = threading.Event()
        self._threads: list[threading.Thread] = []

    def release(self) -> None:
        # These are the command itself and any programs that a collector started.
        self._own_children = _children(os.getpid())
        _adopt_orphans(True)
        self._started, self._began = time.time(), time.monotonic()
        self._launch.release()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._await_end, self._watch)]
        self._sample_memory()
        for thread in self._threads:
            thread.start()

    def join(self) -> None:
        """Return once the command has ended, or at once if it never ran."""
        for thread in self._threads:
            thread.join()
        if self._threads:
            self._find_members()
        _adopt_orphans(False)
        self._io_after = self._counters()
        if self._io_file is not None:
            os.close(self._io_file)
            self._io_file = None

    def usage(self, written: Iterable[str] = ()) -> Usage:
        """`written` are the paths of files that a collector saw it write."""
        spent = self._launch.rusage
        cpu = spent.ru_utime + spent.ru_stime - self._cpu_before + sum(each for each, _ in self._orphans.values())
        peak = self._peak
        max_rss = spent.ru_maxrss * 1024
        if max_rss > self._interpreter_bytes:
            peak = max(peak, max_rss)
        io = {
            name: value - self._io_before.get(name, 0) + sum(each.get(name, 0) for _, each in self._orphans.values())
            for name, value in self._io_after.items()
        }
        self._files.sample([], written)
        left = sum(process.is_running() for process in self._members)
        return Usage(self._started, self._wall, max(0, cpu), peak or None, self._files.peak, io, left)

    def _counters(self) -> dict[str, int]:
        with contextlib.suppress(OSError):
            if self._io_file is not None:
                text = os.pread(self._io_file, 4096, 0).decode()
                return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", text)}
        return {}

    def _await_end(self) -> None:
        self._launch.await_end()
        self._wall = time.monotonic() - self._began
        self._ended.set()

    def _watch(self) -> None:
        while True:
            before = time.thread_time()
            self._find_members()
            self._sample_memory()
            self._files.sample([process.pid for process in self._members])
            age = time.monotonic() - self._began
            rest = min((time.thread_time() - before) * _PAUSE_PER_WORK, age / 4)
            if self._ended.wait(max(_MIN_PAUSE_SECONDS, min(age / 10, _MAX_PAUSE_SECONDS), rest)):
                return

    def _find_members(self) -> None:
        adopted = filter(None, map(Process.at, _children(os.getpid()) - self._own_children))
        self._members = _tree(list(dict.fromkeys([*self._members, *adopted])))
        for process in self._members:
            if process.parent == os.getpid() and process != self._launch.process:
                self._sample_orphan(process)

    def _sample_orphan(self, process: Process) -> None:
        """Record its CPU time and I/O so far, and reap it if it has ended."""
        # These four fields are utime, stime, cutime and cstime.
        ticks = proc_text(f"{process.pid}/stat").rpartition(")")[2].split()[11:15]
        cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        _, earlier_io = self._orphans.get(process, (0, {}))
        io = process.io_counters() or earlier_io
        with contextlib.suppress(ChildProcessError):
            has_ended, _, spent = os.wait4(process.pid, os.WNOHANG)
            if has_ended:
                cpu = spent.ru_utime + spent.ru_stime
        self._orphans[process] = cpu, io

    def _sample_memory(self) -> None:
        sizes = {process.pid: _memory(f"{process.pid}/status") for process in self._members}
        self._peak = max([self._peak, *(each.get("VmHWM", 0) for each in sizes.values())])
        if sum(each.get("VmRSS", 0) for each in sizes.values()) > self._peak:
            # Forked workers share pages, which must count only once. Reading the PSS walks page
            # tables, so it is done only when a new peak is likely.
            shares = {pid: _pss(pid) for pid in sizes}
            # A process that ended meanwhile is left out, because its share of the pages has passed
            # to the processes that were read after it.
            self._peak = max(self._peak, sum(share for pid, share in shares.items() if _memory(f"{pid}/status")))


def _memory(path: str) -> dict[str, int]:
    found = re.findall(r"^(VmHWM|VmRSS|Pss):\s+(\d+) kB", proc_text(path), re.MULTILINE)
    return {name: int(size) * 1024 for name, size in found}


def _pss(pid: int) -> int:
    return _memory(f"{pid}/smaps_rollup").get("Pss") or _memory(f"{pid}/status").get("VmRSS", 0)


def _tree(known: list[Process]) -> list[Process]:
    """Like `tree_of`, without reading every process of the machine each time."""
    if not _LISTS_CHILDREN:
        return [Process.at(process.pid) or process for process in tree_of(*known)]
    tree = [now for process in known if (now := Process.at(process.pid)) and now == process]
    seen = {process.pid for process in tree}
    for process in tree:
        fresh = _children(process.pid) - seen
        seen |= fresh
        tree += filter(None, map(Process.at, fresh))
    return tree


def _children(pid: int) -> set[int]:
    if not _LISTS_CHILDREN:
        return {process.pid for process in all_processes() if process.parent == pid}
    lists = (proc_text(f"{pid}/task/{thread}/children") for thread in numbered_entries(f"{pid}/task"))
    return {int(child) for each in lists for child in each.split()}


def _adopt_orphans(wanted: bool) -> None:
    """Turn the child subreaper flag on or off.

    Without it, a process whose parent exits between two samples goes to init, and its work is never
    seen.
    """
    prctl(_PR_SET_CHILD_SUBREAPER, wanted)


class _WrittenFiles:
    """Tracks the peak disk space of the files that a process tree writes."""

    def __init__(self, pid: int) -> None:
        self.peak = 0
        self._since = time.time_ns() - _CLOCK_SLACK_NS
        self._paths: set[str] = set()
        # For a file that the command inherits open, such as a log, only the growth counts.
        self._inherited = _space(self._open_for_writing(pid), since=0)

    def sample(self, pids: list[int], written: Iterable[str] = ()) -> None:
        # The links in /proc also reach files that were deleted.
        links = [link for pid in pids for link in self._open_for_writing(pid)]
        self._paths = set(filter(os.path.isfile, self._paths.union(written)))
        space = _space([*links, *self._paths], self._since)
        self.peak = max(self.peak, sum(max(0, size - self._inherited.get(file, 0)) for file, size in space.items()))

    def _open_for_writing(self, pid: int) -> list[str]:
        links = []
        for descriptor in numbered_entries(f"{pid}/fd"):
            link = f"/proc/{pid}/fd/{descriptor}"
            with contextlib.suppress(OSError):
                # The mode of the link shows the access mode of the descriptor.
                is_writable = os.lstat(link).st_mode & stat.S_IWUSR
                if is_writable and (path := os.readlink(link)).startswith("/") and not path.startswith("/memfd:"):
                    links.append(link)
                    self._paths.add(path)
        return links


def _space(paths: Iterable[str], since: int) -> dict[tuple[int, int], int]:
    space = {}
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= since:
                space[status.st_dev, status.st_ino] = status.st_blocks * 512
    return space
