"""The loaded eBPF program of collectors/device/, and the state that it shares with us."""

import errno
import os
import struct
from collections.abc import Iterator
from enum import IntFlag
from typing import NamedTuple

from ioprofile.collectors.device.room import Room
from ioprofile.collectors.ebpf import kernel, libbpf
from ioprofile.collectors.ebpf.builds import object_file
from ioprofile.collectors.ebpf.program import require_support
from ioprofile.collectors.ebpf.ring import Ring
from ioprofile.errors import CaptureError
from ioprofile.system.syscalls import every_call_by_number

_STEM = os.path.join(os.path.dirname(__file__), "device")

# These mirror collectors/device/state.h.
MAX_DEVICES = 256
MINOR_BITS = 20
_MAX_SYSCALLS = 512
_CONFIG = struct.Struct("<2I2B2x")
_COUNTS = struct.Struct("<16x4Q")
_DEVICE = struct.Struct("<IHH")
_KEY = struct.Struct("<QQHBB4x")
_SUMS = struct.Struct("<5Q")
# These are the positions of the 32-bit words of struct shared that we set.
_DRAINS, _DEVICE_COUNT, _FLAGS, _EVEN_ROWS_MADE, _ODD_ROWS_MADE = 0, 1, 2, 4, 6
# The spare room of a map has a row for each direction and cause of this many devices.
_SPARE_ROWS = 32 * MAX_DEVICES

# This maps each call to the position of the descriptor that it writes to.
_WRITING_CALLS = {
    "write": 0, "pwrite64": 0, "writev": 0, "pwritev": 0, "pwritev2": 0,
    "sendfile": 0, "splice": 2, "copy_file_range": 2,
}  # fmt: skip
_OTHER_CALLS = ("read", "pread64", "readv", "preadv", "preadv2", "fsync", "fdatasync")

# Each program needs these names in the kernel's BTF. Completions come first, so that no bio is
# followed whose end would be missed.
_NEEDS = {
    "on_complete": (),
    "on_bio_complete": (),
    "on_issue": (),
    "on_split": (),
    "on_queue": (),
    "on_dirty_folio": ("btf_trace_writeback_dirty_folio",),
    "on_dirty_page": ("btf_trace_writeback_dirty_page",),
    "on_exit": (),
    # The hook had other arguments before Linux 6.0, which brought io_cmd_data.
    "on_io_uring_complete": ("btf_trace_io_uring_complete", "io_cmd_data"),
    "on_add_to_cache": ("btf_trace_mm_filemap_add_to_page_cache",),
    "on_iomap": ("btf_trace_iomap_iter",),
}
_FOR_WRITTEN = {"on_exit", "on_io_uring_complete"}
_FOR_DEFERRED = {"on_add_to_cache", "on_iomap"}
_SIGN_OF_5_13 = "bpf_for_each_map_elem"


class Role(IntFlag):
    """These are the DEVICE_ flags of collectors/device/state.h."""

    FILE_SYSTEM = 0
    COUNTED = 1
    TAKES_BIOS = 2
    ABOVE = 4


class KernelRow(NamedTuple):
    file: int
    task: int
    device: int
    direction: int
    cause: int
    requests: int
    bytes: int
    untimed: int
    queue_ns: int
    device_ns: int


class Counts(NamedTuple):
    even_rows: int
    odd_rows: int
    lost: int
    deferred: int


class Program:
    """A new instance is attached, but sees nothing until `follow`."""

    def __init__(self, counts_written: bool, room: Room) -> None:
        require_support()
        self.row_limit = int(os.environ.get("IOPROFILE_EBPF_ROWS", room.rows))
        self._drains = self._device_count = 0
        self._roles = Role(0)
        self._attached: list[str] = []
        offered = _kernel_offers()
        self._programs = _programs_for(offered, counts_written)
        self._bpf = libbpf.BpfObject(object_file(_STEM, "bpf_rdonly_cast" in offered))
        try:
            self._load(_constants(self.row_limit, counts_written, "bpf_task_pt_regs" in offered), room)
        except OSError as error:
            self._bpf.close()
            raise _refusal(error) from error

    def _load(self, constants: bytes, room: Room) -> None:
        bpf = self._bpf
        for name in ("even_rows", "odd_rows"):
            bpf.resize(name, self.row_limit + self.row_limit // 8 + _SPARE_ROWS)
        bpf.resize("file_users", room.dirty_files)
        bpf.resize("announcements", room.ring_bytes)
        for program in _NEEDS.keys() - self._programs:
            bpf.leave_out(program)
        bpf.set_constants(constants)
        bpf.load()
        self._attach(_NEEDS.keys() - _FOR_DEFERRED)
        self._shared = bpf.memory(".bss", _COUNTS.size + MAX_DEVICES * _DEVICE.size)
        self.announcements = Ring(bpf, "announcements", room.ring_bytes)

    def _attach(self, wanted: set[str]) -> None:
        for program in self._programs:
            if program in wanted and program not in self._attached:
                self._bpf.attach(program)
                self._attached.append(program)

    def watch_submitters(self) -> None:
        """Begin to note who reads each file, for the bios that a cgroup's limit holds back."""
        self._attach(_FOR_DEFERRED)

    def follow(self, number: int, role: Role, counted: int) -> None:
        """Follow the device with this st_dev. Its rows will have `counted` as their device."""
        if self._device_count == MAX_DEVICES:
            raise CaptureError(
                f"more than {MAX_DEVICES} devices and volumes would have to be followed",
                "name fewer devices, or a volume in place of the disk under it",
            )
        kernel_number = os.major(number) << MINOR_BITS | os.minor(number)
        offset = _COUNTS.size + self._device_count * _DEVICE.size
        _DEVICE.pack_into(self._shared, offset, kernel_number, role, counted)
        self._roles |= role
        self._device_count += 1
        self._set_word(_FLAGS, self._roles)
        self._set_word(_DEVICE_COUNT, self._device_count)

    def counts(self) -> Counts:
        return Counts._make(_COUNTS.unpack_from(self._shared))

    def skipped_runs(self) -> int:
        """How often the kernel did not run a hook, for whichever device."""
        return sum(map(self._bpf.recursion_misses, self._attached))

    def switch_maps(self) -> None:
        """Have the kernel fill the other map of rows from now on."""
        self._drains += 1
        self._set_word(_DRAINS, self._drains)

    def take_rows(self) -> Iterator[KernelRow]:
        """Empty the map that the kernel filled before `switch_maps`."""
        name, made = (("odd_rows", _ODD_ROWS_MADE), ("even_rows", _EVEN_ROWS_MADE))[self._drains % 2]
        kernel.wait_for_running_programs()
        batches = self._bpf.take_batches(name, _KEY.size)
        self._set_word(made, 0)
        return (
            KernelRow(*key, *sums)
            for keys, values in batches
            for key, sums in zip(_KEY.iter_unpack(keys), _SUMS.iter_unpack(values), strict=True)
        )

    def _set_word(self, index: int, value: int) -> None:
        with memoryview(self._shared) as view, view.cast("I") as words:
            words[index] = value

    def close(self) -> None:
        self.announcements.close()
        self._bpf.close()


def _kernel_offers() -> set[str]:
    names = {name for needs in _NEEDS.values() for name in needs}
    offered = libbpf.known_to_kernel(names | {_SIGN_OF_5_13, "bpf_task_pt_regs", "bpf_rdonly_cast"})
    if _SIGN_OF_5_13 not in offered:
        raise CaptureError("tracing a device needs Linux 5.13 or later", "choose a process with -p")
    return offered - set(os.environ.get("IOPROFILE_EBPF_WITHOUT", "").split(","))


def _programs_for(offered: set[str], counts_written: bool) -> list[str]:
    unwanted = set() if counts_written else _FOR_WRITTEN
    return [program for program, needs in _NEEDS.items() if offered.issuperset(needs) and program not in unwanted]


def _constants(row_limit: int, counts_written: bool, can_read_registers: bool) -> bytes:
    calls = bytearray(2 * _MAX_SYSCALLS)
    for number, call in every_call_by_number(os.uname().machine).items():
        if call.name in _WRITING_CALLS:
            calls[2 * number : 2 * number + 2] = _WRITING_CALLS[call.name] + 1, True
        elif call.name in _OTHER_CALLS:
            calls[2 * number] = 1
    namespace = os.stat("/proc/self/ns/pid").st_ino
    return _CONFIG.pack(namespace, row_limit, counts_written, can_read_registers) + calls


def _refusal(error: OSError) -> CaptureError:
    if error.errno == errno.EPERM:
        return CaptureError("loading eBPF is not permitted", "use sudo, or in a container add CAP_BPF and CAP_PERFMON")
    if error.errno == errno.EMFILE:
        return CaptureError("the limit on open files is too low for eBPF", "raise it with `ulimit -n`")
    return CaptureError(
        f"this kernel refused the eBPF program for devices ({error.strerror})",
        "set IOPROFILE_DEBUG=1 for the verifier's log",
    )
