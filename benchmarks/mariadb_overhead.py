"""MariaDB's throughput under sysbench, untraced and traced in turn. Run as root."""

import argparse
import os
import statistics
import sys

from agent_mariadb import prepared_server, rate_in
from agent_throughput import share_of_untraced
from common import hardware, measure, print_table
from tracers import Unavailable, print_targets, tracing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    parser.add_argument("--also", nargs="*", default=[], choices=["strace", "bpftrace", "bcc"], help="further tracers")
    options = parser.parse_args()
    if options.rounds < 5:
        parser.error("an interval needs at least 5 rounds")
    rates: dict[str, list[float]] = {tracer: [] for tracer in ("untraced", "ebpf", *options.also)}
    tablespace_bytes = dict.fromkeys(rates, 0)
    lost = 0
    # The table outgrows the buffer pool, so pages are read and written all the time.
    with prepared_server("16M") as (server, _, command):
        sysbench = [*command, f"--time={options.seconds}"]
        measure([*sysbench, "run"])
        for number in range(options.rounds):
            for tracer in reversed(rates) if number % 2 else rates:  # so that a drift favours none
                with tracing(tracer, server.pid) as trace:
                    printed = measure([*sysbench, "run"]).output
                rates[tracer].append(rate_in(printed))
                written = [row for row in trace.rows if "write" in row["call"] and row["filename"].endswith(".ibd")]
                tablespace_bytes[tracer] += sum(row["bytes"] for row in written)
                lost += trace.lost if tracer == "ebpf" else 0
    results = [dict(zip(rates, each, strict=True)) for each in zip(*rates.values(), strict=True)]
    shares = {tracer: share_of_untraced(results, tracer) for tracer in rates}
    print(f"{hardware()}, load average {os.getloadavg()[0]:.1f}\n")
    print_table(
        ["Tracer", "Transactions a second", "Of untraced", "95% interval", "Tablespace writes seen, MB"],
        [
            [
                tracer,
                f"{statistics.median(rates[tracer]):.0f}",
                f"{share:.1%}",
                f"{low:.1%} to {high:.1%}",
                f"{tablespace_bytes[tracer] / 1e6:.0f}",
            ]
            for tracer, (share, low, high) in shares.items()
        ],
    )
    return print_targets(
        {
            # Single rounds scatter by more than the limit, so a middle value would pass or fail by chance.
            "The interval shows throughput within 5% of untraced": shares["ebpf"][1] >= 0.95,
            "Tablespace writes appear, and no call is lost": tablespace_bytes["ebpf"] > 0 and lost == 0,
        }
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Unavailable as reason:
        sys.exit(str(reason))
