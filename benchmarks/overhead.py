"""What each tracer adds to a cached 4 KiB pread, in its target and in a process that it does not trace. Run as root."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

from common import hardware, print_table
from tracers import Unavailable, print_targets, tracing

# For each number on its input, makes that many calls and prints the nanoseconds that one took.
READER = """
import os, sys, time
fd, pread = os.open(sys.argv[1], os.O_RDONLY), os.pread
for line in sys.stdin:
    start = time.perf_counter_ns()
    for _ in range(int(line)):
        pread(fd, 4096, 0)
    print((time.perf_counter_ns() - start) / int(line), flush=True)
"""
BURSTS = 101
BURST_CALLS = {"untraced": 1009, "strace": 53, "bpftrace": 1009, "bcc": 1009, "ebpf": 1009}


class Result(NamedTuple):
    target_ns: float
    bystander_ns: float
    attach_seconds: float
    peak_mb: float
    uncounted: int


def time_calls(reader: subprocess.Popen, calls: int) -> float:
    """The median of short bursts, which leaves out those that another process interrupted."""
    reader.stdin.write(f"{calls}\n" * BURSTS)
    reader.stdin.flush()
    return statistics.median(float(reader.stdout.readline()) for _ in range(BURSTS))


def measure(tracer: str, path: str) -> Result:
    command = [sys.executable, "-SI", "-c", READER, path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as target, subprocess.Popen(command, **pipes) as bystander:
        for reader in (target, bystander):
            time_calls(reader, 101)
        with tracing(tracer, target.pid) as trace:
            times = time_calls(target, BURST_CALLS[tracer]), time_calls(bystander, BURST_CALLS["untraced"])
    made = BURSTS * BURST_CALLS[tracer]
    if tracer == "bpftrace":
        counted = max(map(int, re.findall(r"@count\[.*\]: (\d+)", trace.output)), default=0)
    else:
        counted = sum(row["count"] for row in trace.rows if (row["call"], row["filename"]) == ("pread64", path))
    return Result(*times, trace.attach_seconds, trace.peak_mb, 0 if tracer == "untraced" else abs(made - counted))


def summary(runs: list[Result]) -> Result:
    """The quickest round for the calls: on a shared host, whole rounds are slowed by more than a tracer adds."""
    columns = list(zip(*runs, strict=True))
    return Result(*map(min, columns[:2]), statistics.median(columns[2]), *map(max, columns[3:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    runs: dict[str, list[Result]] = {tracer: [] for tracer in BURST_CALLS}
    with tempfile.NamedTemporaryFile(buffering=0) as data:
        data.write(bytes(4096))
        for _ in range(rounds):
            for tracer in list(runs):
                try:
                    runs[tracer].append(measure(tracer, os.path.realpath(data.name)))
                except Unavailable as reason:
                    print(f"{tracer} is left out: {reason}", file=sys.stderr)
                    del runs[tracer]
    results = {tracer: summary(each) for tracer, each in runs.items()}
    plain = results["untraced"]
    added = {tracer: result.target_ns - plain.target_ns for tracer, result in results.items()}
    print(f"{hardware()}, load average {os.getloadavg()[0]:.1f}\n")
    print_table(
        ["Tracer", "µs a call", "Added, µs", "Added to a bystander, µs", "Attached in, s", "Peak MB", "Calls lost"],
        [
            [
                tracer,
                *(f"{ns / 1000:.2f}" for ns in (each.target_ns, added[tracer], each.bystander_ns - plain.bystander_ns)),
                f"{each.attach_seconds:.2f}",
                f"{each.peak_mb:.0f}",
                str(each.uncounted),
            ]
            for tracer, each in results.items()
        ],
    )
    if missing := {"strace", "bpftrace", "ebpf"} - set(results):
        sys.exit(f"the targets cannot be judged without {', '.join(sorted(missing))}")
    if results["bpftrace"].uncounted:
        sys.exit("bpftrace did not count every call, so it is no measure for the others")
    ours = results["ebpf"]
    return print_targets(
        {
            "Adds at most 1/35 of what strace adds": added["ebpf"] <= added["strace"] / 35,
            "Adds at most half of what bpftrace adds": added["ebpf"] <= added["bpftrace"] / 2,
            "Loses no call": ours.uncounted == 0,
            "Attached in under 0.5 s": ours.attach_seconds < 0.5,
            "Under 60 MB": ours.peak_mb < 60,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
