"""Builds the compiled parts; everything else is declared in pyproject.toml."""

import os
import shutil
import sys
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, "collectors")
from build_bpf import compile_program


class BuildWithBpf(build_ext):
    def run(self) -> None:
        super().run()
        package = Path("." if self.inplace else self.build_lib, "ioprofile/collectors")
        compile_program("collectors/ioprofile.bpf.c", package / "ebpf/ioprofile")
        compile_program("collectors/device/device.bpf.c", package / "device/device")
        if carried := os.environ.get("IOPROFILE_CARRY_LIBBPF"):
            shutil.copy(carried, package / "ebpf/carried-libbpf.so")
        # BCC compiles its program on the host where it runs, so that one ships as source.
        (package / "bcc").mkdir(exist_ok=True)
        shutil.copy("collectors/ioprofile.bcc.c", package / "bcc")


def extension(name: str, sources: list[str], flags: list[str], depends: list[str]) -> Extension:
    return Extension(
        name,
        sources,
        depends=depends,
        extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-Wall", *flags],
        extra_link_args=flags,
        libraries=["m"],
        define_macros=[("Py_LIMITED_API", "0x030A0000"), ("_GNU_SOURCE", "1")],
        py_limited_api=True,
    )


# These let the compiler vectorise a minimum. Unlike -ffast-math, they change nothing for the rest of the process.
VECTORISE = ["-O3", "-ffinite-math-only", "-fno-signed-zeros", "-fno-trapping-math"]
# The scanner passes pairs of pointers about. In memory, a vector load of one waits for the two stores that made it.
IN_REGISTERS = ["-O3", "-flto", "-fno-tree-vectorize", "-fno-plt", "--param=max-inline-insns-auto=200"]

setup(
    cmdclass={"build_ext": BuildWithBpf},
    ext_modules=[
        extension(
            "ioprofile.aggregate.strace._scanner", sorted(glob("aggregate/*.c")), IN_REGISTERS, glob("aggregate/*.h")
        ),
        extension("ioprofile.plan.pack._fit", ["ioprofile/plan/pack/_fit.c"], ["-O3"], []),
        extension("ioprofile.plan.pack._repair", ["ioprofile/plan/pack/_repair.c"], VECTORISE, []),
        extension("ioprofile.plan.schedule._anneal", ["ioprofile/plan/schedule/_anneal.c"], ["-O2"], []),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
