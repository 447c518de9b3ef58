"""Builds the compiled parts; everything else is declared in pyproject.toml."""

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
        compile_program(Path("." if self.inplace else self.build_lib, "ioprofile/collectors/ioprofile.bpf.o"))


setup(
    cmdclass={"build_ext": BuildWithBpf},
    ext_modules=[
        Extension(
            "ioprofile.aggregate._scanner",
            sources=sorted(glob("aggregate/*.c")),
            depends=sorted(glob("aggregate/*.h")),
            extra_compile_args=["-O2", "-std=gnu11", "-fvisibility=hidden", "-flto", "-Wall", "-Wextra"],
            extra_link_args=["-flto=auto"],
            define_macros=[("Py_LIMITED_API", "0x030A0000"), ("_GNU_SOURCE", "1")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
