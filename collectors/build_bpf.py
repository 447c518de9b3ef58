"""The build backend: setuptools, with a compiler for eBPF brought along where the machine has none."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

OLDEST_CLANG = 14  # that the program has been tried with; 11 lacks its built-ins
# bpf.h says what each build is for.
_BUILDS = {".bpf.o": [], ".casting.bpf.o": ["-DREADS_BY_CAST"], ".libbpf0.bpf.o": ["-DFOR_LIBBPF_0"]}


@cache
def _clang() -> str | None:
    clang = shutil.which("clang")
    if not clang or os.environ.get("IOPROFILE_BUILD_WITH_ZIG"):
        return None
    trial = [clang, "-target", "bpfel", "-E", "-x", "c", "-"]
    too_old = f"#if __clang_major__ < {OLDEST_CLANG}\n#error\n#endif\n"
    return clang if subprocess.run(trial, input=too_old, capture_output=True, text=True).returncode == 0 else None


def compile_program(source: str, stem: Path) -> None:
    """Write each build of a program beside `stem`."""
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
    stem.parent.mkdir(parents=True, exist_ok=True)
    for suffix, defines in _BUILDS.items():
        subprocess.run([*compiler, *flags, *defines, "-c", source, "-o", f"{stem}{suffix}"], check=True)


def _compilers() -> list[str]:
    return [] if _clang() else ["ziglang>=0.13"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_compilers()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build_meta.get_requires_for_build_editable(config_settings), *_compilers()]
