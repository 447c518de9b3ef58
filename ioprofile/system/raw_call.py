"""System calls that Python does not wrap."""

import ctypes
import os

IS_X86 = os.uname().machine == "x86_64"
_libc = ctypes.CDLL(None, use_errno=True)


def raw_call(number: int, *arguments: int | bytes) -> int:
    words = (each if isinstance(each, bytes) else ctypes.c_long(each) for each in (number, *arguments))
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    """Set an option of this thread or process. A kernel that lacks the option ignores it."""
    _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
