"""Builds the compiled parts; everything else is declared in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

setup(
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
