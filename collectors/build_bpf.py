"""The build backend: setuptools, with a compiler for eBPF brought along where the machine has none."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

SOURCE = "collectors/ioprofile.bpf.c"


@cache
def _clang() -> str | None:
    clang = shutil.which("clang")
    return (
        clang if clang and b"bpfel" in subprocess.run([clang, "-print-targets"], capture_output=True).stdout else None
    )


def compile_program(target: Path) -> None:
    clang = _clang()
    compiler = (
        [clang, "-target", "bpfel"]
        if clang
        else [sys.executable, "-m", "ziglang", "cc", "-target", "bpfel-freestanding"]
    )
    flags = [
        "-O2",
        "-g",
        "-mcpu=v2",
        "-Wall",
        "-fno-unwind-tables",
        "-fno-asynchronous-unwind-tables",
        "-fdebug-compilation-dir=.",
    ]
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([*compiler, *flags, "-c", SOURCE, "-o", str(target)], check=True)


def _compilers() -> list[str]:
    return [] if _clang() else ["ziglang>=0.13"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_compilers()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_compilers()]
