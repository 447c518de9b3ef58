"""Time and memory for captures of very many files, and for the export of a long capture.

Exits 1 if a target is missed.
"""

import argparse
import random
import shlex
import sys
import tempfile
from pathlib import Path

from common import IOPROFILE, hardware, measure, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from ioprofile.aggregate.packing import Packer

from support.busy import busy_capture, busy_device_capture, walk_capture

MAX_MB = 700
MAX_TABLE_SECONDS = 8
MAX_EXPORT_GROWTH = 1.5
MAX_BYTES_A_CALL = 8
CALLS_A_SECOND = 5000
DEVICE_FILES = 200
QUESTIONS = {
    "table": "{whole}",
    "terminal": "{whole}",
    "top": "{whole} --top 5",
    "p99": "{whole} -a p99",
    "two-keys": "{whole} -g pid,filename",
    "waits": "{whole} --waits",
    "halves": "{first_half} {second_half}",
    "explain": "explain {whole}",
    "html": "explain {whole} --format html",
    "diff": "diff {whole} {other}",
    "diff-top": "diff {whole} {other} --top 5",
}


def write_log(path: Path, files: range, seed: int) -> None:
    """A process opens, reads and closes each file once."""
    rng = random.Random(seed)
    with path.open("w") as log:
        for number in files:
            name = f"/srv/store/d{number // 1000:04}/object-{number:07}.bin"
            lead, size = f"4001 {1_700_000_000 + number / 1e4:.6f}", rng.randrange(1, 65536)
            opening, reading, closing = (rng.lognormvariate(-10.5, 0.7) for _ in range(3))
            log.write(
                f'{lead} openat(AT_FDCWD, "{name}", O_RDONLY) = 3<{name}> <{opening:.6f}>\n'
                f'{lead} read(3<{name}>, ""..., 65536) = {size} <{reading:.6f}>\n'
                f"{lead} close(3<{name}>) = 0 <{closing:.6f}>\n"
            )


def write_framed(path: Path, files: range, seed: int) -> None:
    with path.open("wb") as capture:
        capture.writelines(map(Packer().pack, walk_capture(files, seed)))


WRITERS = {"strace": write_log, "ebpf": write_framed}


def many_files(scratch: Path, kind: str, files: int, questions: list[str], missed: list[str]) -> None:
    every = range(files)
    parts = {"whole": every, "other": every, "first_half": every[: files // 2], "second_half": every[files // 2 :]}
    for seed, (name, part) in enumerate(parts.items(), 1):
        WRITERS[kind](scratch / name, part, seed)
    rows = []
    for name in questions:
        if (name, kind) == ("waits", "strace"):
            continue
        arguments = [word.format_map({part: scratch / part for part in parts}) for word in QUESTIONS[name].split()]
        if name == "terminal":
            run = measure(["sh", "-c", 'script -qec "$0" /dev/null >/dev/null', shlex.join([*IOPROFILE, *arguments])])
        else:
            run = measure([*IOPROFILE, *arguments, "-o", "/dev/null"])
        if run.peak_mb >= MAX_MB:
            missed.append(f"{kind} {name}: not under {MAX_MB} MB")
        if (name, kind) == ("table", "strace") and run.cpu_seconds >= MAX_TABLE_SECONDS:
            missed.append(f"{kind} {name}: not under {MAX_TABLE_SECONDS} s")
        rows.append([name, f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}"])
    print_table([f"{files:,} files, {kind}", "CPU, s", "Peak MB"], rows)
    print()


def exports(scratch: Path, seconds: int, missed: list[str]) -> None:
    """A capture is held against one a quarter as long."""
    lengths = seconds // 4, seconds
    for length in lengths:
        with (scratch / str(length)).open("wb") as capture:
            capture.writelines(map(Packer().pack, busy_capture(length, CALLS_A_SECOND)))
        with (scratch / f"device-{length}").open("wb") as capture:
            capture.writelines(busy_device_capture(length, DEVICE_FILES))
    size = (scratch / str(seconds)).stat().st_size / seconds / CALLS_A_SECOND
    print(f"The capture takes {size:.1f} bytes a call.\n")
    if size > MAX_BYTES_A_CALL:
        missed.append(f"over {MAX_BYTES_A_CALL} bytes a call")
    rows = []
    for to, prefix in (("csv", ""), ("parquet", ""), ("perfetto", ""), ("folded", ""), ("csv", "device-")):
        command = [*IOPROFILE, "export", "--to", to, "-o", "/dev/null"]
        if to == "folded":
            command += ["-g", "filename"]
        short, long = (measure([*command, str(scratch / f"{prefix}{length}")]) for length in lengths)
        if long.peak_mb > MAX_EXPORT_GROWTH * short.peak_mb:
            missed.append(f"{prefix}{to}: memory grows with the length")
        rows.append([prefix + to, f"{short.peak_mb:.0f}", f"{long.peak_mb:.0f}", f"{long.cpu_seconds:.1f}"])
    print_table(["Export", *(f"Peak MB for {length} s" for length in lengths), f"CPU for {seconds} s"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000, help="0 leaves this part out")
    parser.add_argument("--only", nargs="+", choices=QUESTIONS, default=list(QUESTIONS))
    parser.add_argument("--kinds", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--seconds", type=int, default=3600, help="the capture's length; 0 leaves this part out")
    options = parser.parse_args()
    print(hardware(), end="\n\n")
    missed: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.kinds if options.files else ():
            many_files(Path(scratch), kind, options.files, options.only, missed)
        if options.seconds:
            exports(Path(scratch), options.seconds, missed)
    for target in missed:
        print(f"Missed: {target}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
