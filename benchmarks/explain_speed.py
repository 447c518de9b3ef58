"""How long `explain` takes on a large log, beside the plain table. Exits 1 if a target is missed."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from common import IOPROFILE, hardware, print_table, side_by_side
from read_speed import LOGS, write_log


def busy_tables(rng: random.Random) -> tuple[str, int]:
    """Many files, with latencies and sizes spread over many buckets: what costs `explain` memory."""
    size = int(2 ** rng.uniform(6, 17))
    return (
        f"[pid  4001] @CLOCK@.000100 {rng.choice(('pread64', 'pwrite64'))}(9</db/t{rng.randrange(500)}.ibd>, "
        f'""..., {size}, {rng.randrange(1 << 30)}) = {size} <{10 ** rng.uniform(-5, -1):.6f}>\n'
    ), 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of each log")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(hardware(), end="\n\n")

    blocks = {
        "opens": LOGS["opens"][0],
        "500 tables": lambda rng: ("".join(busy_tables(rng)[0] for _ in range(12)), 12),
    }
    rows, missed = [], []
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        for name, block in blocks.items():
            calls = write_log(log, block, options.megabytes)
            commands = {"table": [*IOPROFILE, str(log)], "explain": [*IOPROFILE, "explain", str(log)]}
            table, explain = side_by_side(commands, options.repeats).values()
            ratio = explain.seconds / table.seconds
            if not explain.output.startswith(f"{calls:,} calls"):
                missed.append(f"{name}: explain did not count all {calls:,} calls")
            if ratio > 3:
                missed.append(f"{name}: over 3 times as long as the table")
            if explain.peak_mb >= 300:
                missed.append(f"{name}: not under 300 MB")
            rows.append(
                [name, *(f"{each:.1f}" for each in (table.seconds, explain.seconds, ratio)), f"{explain.peak_mb:.0f}"]
            )
    print_table(["Log", "Table, s", "`explain`, s", "Ratio", "Peak MB"], rows)
    for target in missed:
        print(f"Missed: {target}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
