"""What the agent costs: CPU beside an idle target, and memory while file names and processes come and go."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import hardware, print_table

CHURN = """
import os, time
end, count = time.monotonic() + 5, 0
while time.monotonic() < end:
    for count in range(count + 1, count + 201):
        name = f"{os.getpid()}-{count}.log"
        fd = os.open(name, os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"x")
        os.close(fd)
        os.unlink(name)
    time.sleep(0.005)
print(count)
"""


def cost(collector: str, folder: Path, idle_seconds: float, restarts: int) -> tuple[float, list[int], int]:
    """The share of a core when idle, the resident bytes after each restart, and how many files were made."""
    program = folder / f"churn-{os.getpid()}-{collector}"
    program.symlink_to(os.path.realpath(sys.executable))
    settings, metrics = folder / "agent.toml", folder / f"{collector}.prom"
    settings.write_text(
        f'[publish]\nlisten = "127.0.0.1:0"\ntextfile = "{metrics}"\n[profile]\npath = "node.json"\nrefresh = false\n'
        f'[[watch]]\nprocess = "{program.name}"\ncollector = "{collector}"\n'
    )
    with subprocess.Popen([program, "-SIc", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as idle:
        agent = psutil.Popen([sys.executable, "-m", "ioprofile", "agent", "-c", settings])
        try:
            while not metrics.exists():
                if agent.poll() is not None:
                    sys.exit("the agent did not start")
                time.sleep(0.2)
            before = sum(agent.cpu_times()[:4])
            time.sleep(idle_seconds)
            share = (sum(agent.cpu_times()[:4]) - before) / idle_seconds
            idle.communicate()
            resident, files = [], 0
            for _ in range(restarts):
                files += int(subprocess.check_output([program, "-SIc", CHURN], cwd=folder))
                resident.append(agent.memory_info().rss)
        finally:
            agent.terminate()
            agent.wait()
    print(*(line for line in metrics.read_text().splitlines() if line.startswith("ioprofile_watch_lost")), sep="\n")
    return share, resident, files


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idle-seconds", type=float, default=30)
    parser.add_argument("--restarts", type=int, default=18)
    parser.add_argument("--collector", choices=("ebpf", "proc"), action="append")
    args, rows, is_met = parser.parse_args(), [], True
    for collector in args.collector or ("ebpf", "proc"):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            share, resident, files = cost(collector, Path(folder), args.idle_seconds, args.restarts)
        third = max(1, len(resident) // 3)
        middle, last = max(resident[:-third] or resident), max(resident[-third:])
        is_met &= share < 0.01 and last < 1.1 * middle
        rows.append([collector, f"{share:.2%}", f"{files:,}", f"{middle / 2**20:.0f}", f"{last / 2**20:.0f}"])
    print(f"{hardware()}; {len(psutil.pids())} processes")
    print_table(["collector", "idle CPU", "files", "MiB, first two thirds", "MiB, last third"], rows)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
