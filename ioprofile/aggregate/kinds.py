"""Classify files, calls and globs by their names alone."""

import re

from ioprofile.errors import UsageError
from ioprofile.system.syscalls import CALLS, FAMILIES

# Each name that is not storage begins with one of these.
NOT_STORAGE_PREFIXES = ("/memfd:", "/SYSV", "/[aio]", "/dev/")
_NOT_STORAGE = re.compile(
    r"/memfd:|/SYSV[0-9a-f]{8}$|/\[aio\]$|/dev/(?:null|zero|full|u?random|console|kmsg|ptmx|fuse|kvm|std(?:in|out|err)"
    r"|tty[^/]*|(?:pts|fd|net|input|snd|dri)/.*)$"
)
_RUNTIME_SUPPORT = re.compile(
    r"\.so(?:\.[\w.-]+)?$|/ld\.so\.cache$|/(?:locale|gconv|nscd)/|^/dev/shm/|\.(?:mo|pyc)$|^/anon_hugepage"
)


def may_be_storage(path: str) -> bool:
    """Return False for the well-known terminals, pseudo-devices and memory objects."""
    return not (path.startswith(NOT_STORAGE_PREFIXES) and _NOT_STORAGE.match(path))


def is_mapped_data(path: str) -> bool:
    """Whether a mapping of this file hides I/O that matters.

    Every process maps libraries and locales.
    """
    return may_be_storage(path) and not _RUNTIME_SUPPORT.search(path)


def call_names(text: str) -> list[str]:
    """The calls and families in a user's list, such as `pread64,sync` or `all`."""
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in (*FAMILIES, "all") and not (name in CALLS and CALLS[name].family):
            raise UsageError(f"{name!r} is no call of the table, and none of {', '.join(FAMILIES)}, all")
    return names


def spellings(glob: str) -> list[str]:
    """Return the globs that a user's glob stands for.

    File names are absolute, so `pg_wal/` has to match the files of such a folder at any depth.
    """
    if glob.endswith("/"):
        glob += "*"
    glob = glob.removeprefix("./")
    if "/" in glob and not glob.startswith(("/", "*")):
        return [glob, f"*/{glob}"]
    return [glob]
