"""Which of the programs of collectors/ to load on this kernel."""

import itertools
import os
from enum import IntEnum
from typing import NamedTuple

from ioprofile.collectors.ebpf import kernel, libbpf
from ioprofile.errors import CaptureError


class Way(NamedTuple):
    """One way to get a feature."""

    needs: tuple[str, ...]  # These are names in the kernel's BTF, or one of the conditions below.
    # Exit hooks are attached before entry hooks, so no call is entered whose exit would be missed.
    programs: tuple[str, ...]


class CloseHook(IntEnum):
    """This is enum close_hook of collectors/syscalls.h."""

    NOT_NEEDED = 0
    TASK_WORK = 1
    RSEQ = 2
    MISSING = 3


class Hooks(NamedTuple):
    features: tuple[str, ...]
    programs: tuple[str, ...]
    close_hook: CloseHook


_PREEMPTS = "preempts_programs"
_DEFERS_CLOSE = "defers_close"
# Linux 6.6 added this function when it made close do its own work.
_SIGN_OF_PROMPT_CLOSE = "filp_flush"
# This is the newest helper that we cannot do without. Unlike a version number, it shows in a
# backport too.
_SIGN_OF_5_13 = "bpf_for_each_map_elem"
# The object for libbpf 0 has no kfuncs and no callbacks: see FOR_LIBBPF_0 in collectors/bpf.h.
_NOT_WITH_LIBBPF_0 = {"bpf_find_vma", "bpf_rdonly_cast", "io_uring"}

_ALWAYS = ("on_task_exit", "on_fork")
_PLAIN_SYSCALLS = ("on_exit", "on_enter")
_FAULT_ENDS = ("on_major_fault", "on_minor_fault")
# These are the ways to each optional feature, best first.
_WAYS = {
    "mmap": [
        Way(("bpf_find_vma", "btf_trace_mm_filemap_fault"), (*_FAULT_ENDS, "on_file_fault")),
        Way(("bpf_find_vma",), (*_FAULT_ENDS, "on_any_fault")),
    ],
    "io_uring": [
        Way(("btf_trace_io_uring_submit_req",), ("on_io_uring_complete", "on_io_uring_submit")),
        # This hook had other arguments before Linux 6.0, which brought io_cmd_data.
        Way(
            ("btf_trace_io_uring_submit_sqe", "io_cmd_data"),
            ("on_io_uring_complete", "on_io_uring_submit_sqe"),
        ),
    ],
    "close": [
        Way((_DEFERS_CLOSE, "task_work_run"), ("on_task_work_done",)),
        Way((_DEFERS_CLOSE, "btf_trace_rseq_update"), ("on_rseq_update",)),
    ],
    # Both ways take the build that casts. Without either, _PLAIN_SYSCALLS come from another build.
    "casts": [
        Way(("bpf_rdonly_cast", _PREEMPTS), ("on_exit_by_perf", "on_enter_by_perf")),
        Way(("bpf_rdonly_cast",), _PLAIN_SYSCALLS),
    ],
}
_ALL_WAYS = [way for ways in _WAYS.values() for way in ways]
WAITS_PROGRAM = "on_switch"
OPTIONAL_PROGRAMS = {WAITS_PROGRAM, *_PLAIN_SYSCALLS, *(program for way in _ALL_WAYS for program in way.programs)}


def kernel_offers() -> set[str]:
    """The features and what they need, less those that the user wants to do without."""
    needs = {name for way in _ALL_WAYS for name in way.needs}
    offered = libbpf.known_to_kernel(needs | {_SIGN_OF_PROMPT_CLOSE, _SIGN_OF_5_13}) | set(_WAYS)
    if _SIGN_OF_5_13 not in offered:
        raise CaptureError("the eBPF collector needs Linux 5.13 or later", "use --collector bcc")
    if libbpf.is_version_0():
        offered -= _NOT_WITH_LIBBPF_0
    if _SIGN_OF_PROMPT_CLOSE not in offered:
        offered.add(_DEFERS_CLOSE)
    if kernel.preempts_syscall_programs():
        offered.add(_PREEMPTS)
    return offered - set(os.environ.get("IOPROFILE_EBPF_WITHOUT", "").split(","))


def worth_trying(offered: set[str]) -> list[Hooks]:
    """Return the sets of hooks to try, fullest first, since the kernel may refuse a program."""
    choices: list[list[Way | None]] = []
    for feature, ways in _WAYS.items():
        choices.append([*(way for way in ways if offered >= {feature, *way.needs}), None])
    combinations = sorted(itertools.product(*choices), key=lambda ways: ways.count(None))
    return [_hooks(dict(zip(_WAYS, ways, strict=True)), offered) for ways in combinations]


def _hooks(chosen: dict[str, Way | None], offered: set[str]) -> Hooks:
    ways = {feature: way for feature, way in chosen.items() if way}
    programs = [*_ALWAYS, *(program for way in ways.values() for program in way.programs)]
    if "casts" not in ways:
        programs += _PLAIN_SYSCALLS
    if _DEFERS_CLOSE not in offered:
        close_hook = CloseHook.NOT_NEEDED
    elif "on_task_work_done" in programs:
        close_hook = CloseHook.TASK_WORK
    elif "on_rseq_update" in programs:
        close_hook = CloseHook.RSEQ
    else:
        close_hook = CloseHook.MISSING
    return Hooks(tuple(ways), tuple(programs), close_hook)
