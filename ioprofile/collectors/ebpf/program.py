"""The eBPF program of collectors/, once it is loaded, and the state that it shares with us."""

import contextlib
import errno
import mmap
import os
import struct
import threading
import time
from typing import NamedTuple

from ioprofile.aggregate import frames
from ioprofile.aggregate.table import WAITS, ThreadTime
from ioprofile.collectors.base import Options
from ioprofile.collectors.ebpf import hooks as ebpf_hooks
from ioprofile.collectors.ebpf import kernel, libbpf, settings
from ioprofile.collectors.ebpf.builds import object_file
from ioprofile.collectors.ebpf.ring import Ring
from ioprofile.collectors.ebpf.times import ThreadClocks
from ioprofile.collectors.ebpf.waits import kernel_ranges
from ioprofile.errors import CaptureError
from ioprofile.system.process import Process
from ioprofile.system.syscalls import MACHINES

_STEM = os.path.join(os.path.dirname(__file__), "ioprofile")

MAX_CGROUPS = 4096


class _Room(NamedTuple):
    """The sizes of the maps and rings."""

    rows: int
    requests: int
    announcement_bytes: int
    event_bytes: int
    cgroups: int = 1


_FOR_A_CAPTURE = _Room(rows=1 << 17, requests=1 << 15, announcement_bytes=8 << 20, event_bytes=16 << 20)
# A walk of a file system names 100,000 files a second.
_FOR_THE_HOST = _FOR_A_CAPTURE._replace(announcement_bytes=32 << 20)
# The agent holds its maps for months, and asks only for slow events.
_FOR_A_GROUP = _Room(
    rows=1 << 16, requests=1 << 14, announcement_bytes=4 << 20, event_bytes=1 << 20, cgroups=MAX_CGROUPS
)
_READING_BYTES = 4 << 20  # This holds a snapshot of 58,000 threads.
_BPF_NOEXIST = 1

# These are PERF_COUNT_SW_PAGE_FAULTS, _MIN and _MAJ.
_FAULT_EVENTS = {"on_any_fault": 2, "on_minor_fault": 5, "on_major_fault": 6}
_TRACEPOINTS = {"on_enter_by_perf": "raw_syscalls/sys_enter", "on_exit_by_perf": "raw_syscalls/sys_exit"}
# From Linux 7.0 any of these can be skipped. A fork that is skipped hides all the calls of its
# child.
_HOOKS_FOR_CALLS = ("on_enter", "on_exit", "on_io_uring", "on_file_fault", "on_fork")
# Each fault event takes a descriptor on each CPU, and so does its link.
_DESCRIPTORS_PER_CPU = 2 * len(_FAULT_EVENTS)
_OTHER_DESCRIPTORS = 256
_DESCRIPTORS_TO_LOAD = 80
# The rings, the capture and /proc still need these once the program is loaded.
_SPARE_DESCRIPTORS = 12

# These mirror struct shared of collectors/state.h, struct call_in_flight of tasks.h, and the start
# of struct request of requests.h.
_SHARED = struct.Struct("<24x10Q")
_CALL_IN_FLIGHT = struct.Struct("<IIQQII")
_REQUEST = struct.Struct("<Q8xIIH6xQ")
_DRAINS, _STOPPED, _FOLLOWS_CGROUPS = range(3)  # These are the first 32-bit words of struct shared.
_REQUEST_KEY_BYTES = 16
_NO_CALL = (1 << 32) - 1


class Counters(NamedTuple):
    rows_made: int
    lost: int
    half_seen: int
    compat_calls: int
    io_uring_calls: int
    aio_unreaped: int
    living_offspring: int
    untimed_closes: int
    lost_readings: int
    lacks_run_queue: int


class OpenCall(NamedTuple):
    """A call or request that has not ended."""

    process: int
    thread: int
    file: int
    start_ns: int
    call: str | None  # It is None for a thread that has entered no call since we attached.
    wait: str | None = None  # This is one of WAITS, and is known only under --waits.


def require_support() -> None:
    """Refuse early for the reasons that can be found without loading the program."""
    if settings.MACHINE not in MACHINES:
        raise CaptureError(f"the eBPF collector does not know {settings.MACHINE}", "use --collector strace")
    if not os.path.exists("/sys/kernel/btf/vmlinux"):
        raise CaptureError(
            "this kernel has no BTF", "boot one built with CONFIG_DEBUG_INFO_BTF, or use --collector bcc"
        )
    libbpf.require_library()
    if not os.path.exists(object_file(_STEM)):
        raise CaptureError("this install lacks its eBPF object", "install ioprofile again with pip")


class Program:
    """The loaded program.

    Unless it is for the whole host, it traces nothing until `follow` or `follow_cgroup`.
    """

    def __init__(self, options: Options, by_cgroup: bool, whole_host: bool = False) -> None:
        self._whole_host = whole_host
        self._room = _room_for(options, whole_host)
        self.row_capacity = self._room.rows
        self.lacks_descriptors = False
        self.notes: list[str] = []
        self._has_waits = options.waits
        self._row_maps = ("even_rows", "odd_rows")
        if options.waits:
            self._row_maps = ("even_wait_rows", "odd_wait_rows")
            # Reading the kernel's symbols takes half as long as loading, so the two run side by
            # side.
            self._symbol_reader = threading.Thread(target=self._read_kernel_ranges)
            self._symbol_reader.start()
        kernel.allow_descriptors(_OTHER_DESCRIPTORS + _DESCRIPTORS_PER_CPU * len(kernel.online_cpus()))
        self._bpf, self.hooks = self._load_what_works(options, by_cgroup)
        self.features = self.hooks.features
        self._shared = self._bpf.memory(".bss", _SHARED.size)
        self._drains = 0
        self._cgroup_masks: dict[int, int] = {}
        self.announcements = Ring(self._bpf, "announcements", self._room.announcement_bytes)
        self.events = Ring(self._bpf, "events", self._room.event_bytes)
        self._readings = Ring(self._bpf, "readings", _READING_BYTES)
        self._clocks = ThreadClocks(time.monotonic_ns(), options.waits)
        self.announcements_fd = self._bpf.fd("announcements")

    def _read_kernel_ranges(self) -> None:
        self._kernel_ranges = kernel_ranges(self.notes)

    def _load_what_works(self, options: Options, by_cgroup: bool) -> tuple[libbpf.BpfObject, ebpf_hooks.Hooks]:
        try:
            # libbpf would report a lack of descriptors as a feature that the kernel lacks.
            _require_descriptors(_DESCRIPTORS_TO_LOAD)
        except OSError:
            raise CaptureError("the limit on open files is too low for eBPF", "raise it with `ulimit -n`") from None
        offered = ebpf_hooks.kernel_offers()
        can_find_vma = "bpf_find_vma" in offered
        if options.stacks and not can_find_vma:
            raise CaptureError("stacks need Linux 5.17 or later, and libbpf 1", "leave out -g stack and --stacks")
        for hooks in ebpf_hooks.worth_trying(offered):
            # Only the hooks for page faults take enough descriptors to be worth giving up.
            if self.lacks_descriptors and "mmap" in hooks.features:
                continue
            bpf = libbpf.BpfObject(object_file(_STEM, "casts" in hooks.features))
            try:
                constants = settings.packed(options, by_cgroup, can_find_vma, hooks, self._whole_host)
                self._load(bpf, constants, hooks.programs)
                _require_descriptors(_SPARE_DESCRIPTORS)
                return bpf, hooks
            except OSError as error:
                failure = error
                bpf.close()
            if failure.errno == errno.EMFILE:
                self.lacks_descriptors = True
        if failure.errno == errno.EPERM:
            raise CaptureError(
                "loading eBPF is not permitted", "use sudo, or in a container add CAP_BPF and CAP_PERFMON"
            )
        raise CaptureError(
            f"this kernel refused the eBPF program ({failure.strerror})",
            "use --collector bcc, or set IOPROFILE_DEBUG=1 for the verifier's log",
        )

    def _load(self, bpf: libbpf.BpfObject, constants: bytes, programs: tuple[str, ...]) -> None:
        if self._has_waits:
            programs = (ebpf_hooks.WAITS_PROGRAM, *programs)
        for name in self._row_maps:
            bpf.resize(name, self.row_capacity)
        bpf.resize("group_cgroups", self._room.cgroups)
        bpf.resize("readings", _READING_BYTES)
        bpf.resize("requests", self._room.requests)
        bpf.resize("announcements", self._room.announcement_bytes)
        bpf.resize("events", self._room.event_bytes)
        for program in ebpf_hooks.OPTIONAL_PROGRAMS.difference(programs):
            bpf.leave_out(program)
        bpf.set_constants(constants)
        bpf.load()
        if self._has_waits:
            self._symbol_reader.join()
            bpf.update("kernel_ranges", bytes(4), self._kernel_ranges)
        bpf.attach("snapshot")
        for program in programs:
            if program in _FAULT_EVENTS:
                for cpu in kernel.online_cpus():
                    bpf.attach_to_perf_event(program, kernel.open_software_event(_FAULT_EVENTS[program], cpu))
            elif program in _TRACEPOINTS:
                bpf.attach_to_perf_event(program, kernel.open_tracepoint(_TRACEPOINTS[program]))
            else:
                bpf.attach(program)

    def follow(self, process: Process) -> None:
        """Trace a process, its threads, and whatever it starts from now on."""
        with contextlib.suppress(ProcessLookupError, FileExistsError, FileNotFoundError):
            pidfd = kernel.pidfd_open(process.pid)
            try:
                if process.exists():
                    empty = bytes(self._bpf.value_size("threads"))
                    self._bpf.update("threads", struct.pack("i", pidfd), empty, _BPF_NOEXIST)
            finally:
                os.close(pidfd)

    def follow_cgroup(self, path: str) -> None:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._bpf.update("cgroup", bytes(4), struct.pack("i", fd))
        finally:
            os.close(fd)

    def follow_cgroups(self, masks: dict[int, int]) -> None:
        for number in self._cgroup_masks.keys() - masks.keys():
            self._bpf.delete("group_cgroups", struct.pack("Q", number))
        for number, mask in masks.items() - self._cgroup_masks.items():
            self._bpf.update("group_cgroups", struct.pack("Q", number), struct.pack("I", mask))
        self._cgroup_masks = masks
        self._set_word(_FOLLOWS_CGROUPS, bool(masks))

    def counters(self) -> Counters:
        return Counters._make(_SHARED.unpack_from(self._shared))

    def skipped_runs(self) -> int:
        """How often the kernel skipped a hook that sees calls, for any process."""
        programs = [name for name in self.hooks.programs if name.startswith(_HOOKS_FOR_CALLS)]
        return sum(self._bpf.recursion_misses(program) for program in programs)

    def snapshot(self) -> list[OpenCall]:
        """The system calls that the followed threads are in. This also announces their names."""
        # Asking for our CPU time makes the scheduler update its clock, which the program then
        # reads.
        time.thread_time()
        records = _CALL_IN_FLIGHT.iter_unpack(self._bpf.iterate("snapshot"))
        self.read_clocks()
        return [
            OpenCall(pid, tid, file, start, _call_name(code), WAITS[wait] if self._has_waits else None)
            for pid, tid, file, start, code, wait in records
        ]

    def read_clocks(self) -> None:
        """Take in the readings that snapshots and ending threads have left."""
        self._clocks.add(b"".join(self._readings.take_records()))

    def take_times(self, interval: float) -> list[ThreadTime]:
        """Return how each thread spent its time from the last take until the latest snapshot."""
        return self._clocks.take(interval)

    def take_events(self) -> bytes:
        layout = frames.EVENT_WITH_WAITS if self._has_waits else frames.EVENT
        return self.events.take_uniform(layout.size)

    def gaps(self) -> list[str]:
        """Describe what the program has been unable to see since it was loaded."""
        counters = self.counters()
        notes = []
        if counters.compat_calls:
            notes.append("the target made 32-bit calls, which this collector cannot read: use --collector strace")
        if counters.untimed_closes:
            notes.append(
                f"this kernel releases a file after close has returned, and no hook saw that work for "
                f"{counters.untimed_closes} calls, so their time is too low: Linux 6.6 or later shows it"
            )
        if counters.aio_unreaped:
            notes.append(
                f"{counters.aio_unreaped} libaio requests were reaped without io_getevents: "
                "they count with the size asked for, and add no time"
            )
        if counters.lost_readings:
            notes.append(
                f"{counters.lost_readings} readings of threads' clocks did not fit in the buffer, "
                "so the ledger may lack some threads' time"
            )
        if counters.lacks_run_queue:
            notes.append(
                "this kernel lacks CONFIG_SCHED_INFO or CONFIG_FAIR_GROUP_SCHED, so threads have no times, "
                "and a wait for a CPU after a sleep counts as part of the sleep"
            )
        return notes

    def open_requests(self) -> list[OpenCall]:
        """The requests of io_uring and libaio that have not completed."""
        requests = []
        size = self._bpf.value_size("requests")
        with self._reading_maps():
            batches = self._bpf.read_batches("requests", _REQUEST_KEY_BYTES)
        for _, values in batches:
            for offset in range(0, len(values), size):
                file, pid, tid, code, start = _REQUEST.unpack_from(values, offset)
                requests.append(OpenCall(pid, tid, file, start, _call_name(code)))
        return requests

    def take_rows(self) -> list[tuple[bytes, bytes]]:
        """Switch the kernel to the other map of rows, and empty the one that it was filling."""
        full = self._row_maps[self._drains % 2]
        self._drains += 1
        self._set_word(_DRAINS, self._drains)
        kernel.wait_for_running_programs()
        with self._reading_maps():
            return self._bpf.take_batches(full, frames.KEY.size)

    def _reading_maps(self) -> contextlib.AbstractContextManager[None]:
        """While we read a map, the kernel skips the programs that perf runs on our CPU.

        If the target took that CPU from us in the middle, its calls would be lost.
        """
        if "on_enter_by_perf" in self.hooks.programs:
            return kernel.without_preemption()
        return contextlib.nullcontext()

    def stop(self) -> None:
        self._set_word(_STOPPED, 1)

    def _set_word(self, index: int, value: int) -> None:
        with memoryview(self._shared) as view, view.cast("I") as words:
            words[index] = value

    def close(self) -> None:
        self.announcements.close()
        self.events.close()
        self._readings.close()
        self._bpf.close()


def _room_for(options: Options, whole_host: bool) -> _Room:
    room = _FOR_THE_HOST if whole_host else _FOR_A_CAPTURE
    if options.for_group:
        room = _FOR_A_GROUP
    if options.events_from is None:
        room = room._replace(event_bytes=mmap.PAGESIZE)
    return room._replace(rows=int(os.environ.get("IOPROFILE_EBPF_ROWS", room.rows)))


def _call_name(code: int) -> str | None:
    if code == _NO_CALL:
        return None
    return settings.CALL_NAMES[code // 4]


def _require_descriptors(count: int) -> None:
    """Raise OSError unless so many more files can be open at once."""
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(os.close, os.open("/", os.O_PATH))
