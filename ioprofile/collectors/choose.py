"""Turns the value of --collector into a collector."""

from typing import TYPE_CHECKING

from ioprofile.errors import CaptureError

if TYPE_CHECKING:
    from ioprofile.collectors.base import Collector

NAMES = ("auto", "ebpf", "bcc", "strace")


def choose(name: str) -> "Collector":
    """The collector of that name, or the best one that works here for "auto"."""
    if name not in ("auto", "strace"):
        raise CaptureError(f"this version has no {name} collector: use --collector strace")
    from ioprofile.collectors.strace import StraceCollector

    return StraceCollector()
