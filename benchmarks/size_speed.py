"""Time and memory of `ioprofile size` on a large history. Usage: size_speed.py [ROWS]"""

import random
import sys
import tempfile

from common import IOPROFILE, hardware, measure, print_table

TASKS = 200
LIMIT_SECONDS, LIMIT_MB = 30, 2e9 / 2**20


def write_history(stream, rows):
    chance = random.Random(0)
    kinds = [(chance.lognormvariate(20, 1.5), chance.lognormvariate(5, 1), chance.randint(1, 8)) for _ in range(TASKS)]
    stream.write("task,input_bytes,runtime_s,peak_memory_bytes,cpu_percent,disk_bytes\n")
    for _ in range(rows):
        task, scale = chance.randrange(TASKS), chance.lognormvariate(0, 0.3)
        memory, seconds, cores = (usual * chance.lognormvariate(0, 0.1) for usual in kinds[task])
        disk = 3e9 * scale * chance.uniform(1, 1.2)
        stream.write(f"t{task},{1e9 * scale:.0f},{seconds * scale:.2f},{memory:.0f},{cores * 90:.1f},{disk:.0f}\n")
    stream.flush()


def main(rows):
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as history:
        write_history(history, rows)
        command = [*IOPROFILE, "size", "--history", history.name, "--format", "json", "--method"]
        runs = {method: measure([*command, method]) for method in ("balanced", "cluster")}
    print(f"{rows:,} rows of {TASKS} tasks on {hardware()}\n")
    print_table(
        ["Method", "Seconds", "CPU seconds", "Peak MiB"],
        [[name, f"{run.seconds:.1f}", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}"] for name, run in runs.items()],
    )
    if any(run.seconds > LIMIT_SECONDS or run.peak_mb > LIMIT_MB for run in runs.values()):
        sys.exit(f"missed: the target is {LIMIT_SECONDS} s and 2 GB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
