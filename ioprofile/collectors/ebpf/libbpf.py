"""The system's libbpf, through ctypes.

Everything that it creates is held by descriptors, so the kernel frees it when we exit.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import re
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_long, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache

from ioprofile.errors import CaptureError

_SIGNATURES = {
    "libbpf_set_print": (c_void_p, c_void_p),
    "libbpf_get_error": (c_long, c_void_p),
    "libbpf_find_kernel_btf": (c_void_p,),
    "btf__find_by_name": (c_int, c_void_p, c_char_p),
    "btf__free": (None, c_void_p),
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__find_program_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_perf_event": (c_void_p, c_void_p, c_int),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_iter_create": (c_int, c_int),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__value_size": (c_uint32, c_void_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, c_size_t),
    "bpf_map_update_elem": (c_int, c_int, c_char_p, c_char_p, c_uint64),
    "bpf_map_delete_elem": (c_int, c_int, c_char_p),
    "bpf_map_lookup_batch": (c_int, c_int, *[c_void_p] * 4, POINTER(c_uint32), c_void_p),
    "bpf_map_lookup_and_delete_batch": (c_int, c_int, *[c_void_p] * 4, POINTER(c_uint32), c_void_p),
}


# These are tried in order. A wheel holds the second only if it was built with
# IOPROFILE_CARRY_LIBBPF.
_LIBRARIES = ("libbpf.so.1", os.path.join(os.path.dirname(__file__), "carried-libbpf.so"), "libbpf.so.0")
_INSTALL = "install the package libbpf1, libbpf0 or libbpf"
# This is the longest name that the kernel allows a map.
_MAP_NAME_LENGTH = 15


def _open_library() -> ctypes.CDLL:
    for name in _LIBRARIES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name, use_errno=True)
    raise CaptureError("libbpf is not installed", _INSTALL)


@cache
def _library() -> ctypes.CDLL:
    library = _open_library()
    # libbpf 0.3 added this function. It is the oldest version that has been tried.
    if not hasattr(library, "ring_buffer__epoll_fd"):
        raise CaptureError("libbpf is older than 0.3", "install a wheel that carries a newer one")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    if not os.environ.get("IOPROFILE_DEBUG"):
        library.libbpf_set_print(None)
    return library


def require_library() -> None:
    _library()


def is_version_0() -> bool:
    return not hasattr(_library(), "libbpf_bpf_map_type_str")


def known_to_kernel(names: set[str]) -> set[str]:
    """Return the names that the kernel's BTF has as a type or a function."""
    library = _library()
    btf = library.libbpf_find_kernel_btf()
    if not btf or library.libbpf_get_error(btf):
        raise CaptureError(
            "libbpf cannot read this kernel's BTF",
            "install a newer libbpf or a wheel that carries one, or use --collector bcc",
        )
    known = {name for name in names if library.btf__find_by_name(btf, name.encode()) > 0}
    library.btf__free(btf)
    return known


def _succeed(status: int) -> int:
    if status < 0:
        raise OSError(-status, os.strerror(-status))
    return status


def _exist(pointer: int | None) -> int:
    """Return a pointer from libbpf, or raise the error that it stands for.

    On failure libbpf 1 returns null and sets errno, and libbpf 0 puts the error in the pointer.
    """
    if not pointer:
        return _succeed(-(ctypes.get_errno() or errno.EINVAL))
    _succeed(_library().libbpf_get_error(pointer))
    return pointer


def _with_errno(status: int) -> int:
    """For a failed system call, libbpf 0 returns only -1. Both versions set errno."""
    if status < 0:
        return -ctypes.get_errno()
    return status


class BpfObject:
    """An object file: set it up, `load` it, attach its programs. Failures are OSError."""

    def __init__(self, path: str) -> None:
        self._library = _library()
        self._object: int | None = _exist(self._library.bpf_object__open_file(os.fsencode(path), None))
        self._name = os.path.basename(path).partition(".")[0]
        self._links: list[int] = []
        self._link_of: dict[str, int] = {}
        self._buffers: dict[tuple[int, int], list[ctypes.Array[ctypes.c_char]]] = {}
        self._mappings: list[mmap.mmap] = []

    def _map(self, name: str) -> int:
        if name.startswith(".") and is_version_0():
            # libbpf 0.5 knows the map of a section only by the name that it gives the kernel.
            name = self._name[: _MAP_NAME_LENGTH - max(len(name), len(".rodata"))] + name
        return _exist(self._library.bpf_object__find_map_by_name(self._object, name.encode()))

    def _program(self, name: str) -> int:
        return _exist(self._library.bpf_object__find_program_by_name(self._object, name.encode()))

    def leave_out(self, program: str) -> None:
        _succeed(self._library.bpf_program__set_autoload(self._program(program), False))

    def resize(self, name: str, entries: int) -> None:
        _succeed(self._library.bpf_map__set_max_entries(self._map(name), entries))

    def set_constants(self, data: bytes) -> None:
        _succeed(self._library.bpf_map__set_initial_value(self._map(".rodata"), data, len(data)))

    def load(self) -> None:
        _succeed(self._library.bpf_object__load(self._object))

    def attach(self, program: str) -> None:
        self._links.append(_exist(self._library.bpf_program__attach(self._program(program))))
        self._link_of[program] = self._links[-1]

    def iterate(self, program: str) -> bytes:
        """Run an attached iterator, and return all that it wrote."""
        link = self._library.bpf_link__fd(self._link_of[program])
        with open(_succeed(_with_errno(self._library.bpf_iter_create(link))), "rb", buffering=0) as file:
            return file.readall()

    def recursion_misses(self, program: str) -> int:
        """How often the kernel skipped a program because another run had not ended on that CPU."""
        fd = self._library.bpf_program__fd(self._program(program))
        with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as file:
            found = re.search(rb"recursion_misses:\s*(\d+)", file.read())
        return int(found[1]) if found else 0

    def attach_to_perf_event(self, program: str, fd: int) -> None:
        """Attach the program to a perf event, and take ownership of the event's descriptor."""
        try:
            self._links.append(_exist(self._library.bpf_program__attach_perf_event(self._program(program), fd)))
        except OSError:
            os.close(fd)
            raise

    def fd(self, name: str) -> int:
        return _succeed(self._library.bpf_map__fd(self._map(name)))

    def value_size(self, name: str) -> int:
        return int(self._library.bpf_map__value_size(self._map(name)))

    def update(self, name: str, key: bytes, value: bytes, flags: int = 0) -> None:
        _succeed(_with_errno(self._library.bpf_map_update_elem(self.fd(name), key, value, flags)))

    def delete(self, name: str, key: bytes) -> None:
        _succeed(_with_errno(self._library.bpf_map_delete_elem(self.fd(name), key)))

    def memory(self, name: str, size: int, offset: int = 0, writable: bool = True) -> mmap.mmap:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        self._mappings.append(mmap.mmap(self.fd(name), size, prot=protection, offset=offset))
        return self._mappings[-1]

    def take_batches(self, name: str, key_size: int) -> list[tuple[bytes, bytes]]:
        """Empty a hash map, and return pairs of packed keys and packed values."""
        return self._batches(self._library.bpf_map_lookup_and_delete_batch, name, key_size)

    def read_batches(self, name: str, key_size: int) -> list[tuple[bytes, bytes]]:
        """Like `take_batches`, but the entries stay."""
        return self._batches(self._library.bpf_map_lookup_batch, name, key_size)

    def _batches(self, lookup: Callable[..., int], name: str, key_size: int) -> list[tuple[bytes, bytes]]:
        batch = 8192
        value_size = self.value_size(name)
        # Clearing a megabyte for each map and second would cost more than reading the map does.
        if (key_size, value_size) not in self._buffers:
            self._buffers[key_size, value_size] = [
                ctypes.create_string_buffer(size * batch) for size in (key_size, value_size)
            ]
        keys, values = self._buffers[key_size, value_size]
        position, batches, status = c_uint64(), [], 0
        while status != -errno.ENOENT:
            count = c_uint32(batch)
            status = lookup(self.fd(name), byref(position), byref(position), keys, values, byref(count), None)
            status = _with_errno(status)
            if status != -errno.ENOENT:
                _succeed(status)
            if count.value:
                sizes = (keys, key_size * count.value), (values, value_size * count.value)
                batches.append((ctypes.string_at(*sizes[0]), ctypes.string_at(*sizes[1])))
        return batches

    def close(self) -> None:
        while self._links:
            self._library.bpf_link__destroy(self._links.pop())
        while self._mappings:
            self._mappings.pop().close()
        self._library.bpf_object__close(self._object)
        self._object = None
