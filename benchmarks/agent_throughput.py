"""MariaDB's throughput under sysbench, with and without the recording agent. Run as root.

The load runs on while short turns alternate in a random order: untraced, with empty programs on the
agent's hooks, and with the agent. --restarts starts and ends a whole agent for each turn instead,
which needs no trickery, and hours for the same precision.
"""

import argparse
import contextlib
import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from agent_mariadb import USUAL, prepared_server, recording
from common import hardware, print_table
from switched_agent import COMMAND, SLOWED, Switch
from tracers import print_targets

QUERIES_IN_TRANSACTION = 20
SETTLE_SECONDS = 0.005
SHORT_TURN_SECONDS = 0.04
TURNS_IN_ROUND = 10
LONG_TURN_SECONDS = 2
# The server warms up in this time, and the agent finds the disk.
WARM_SECONDS = 10
UNTRACED, EMPTY, RECORDED = "untraced", "empty programs on the same hooks", "the recording agent"

Count = tuple[int, float]  # These are queries and seconds.
Turn = Callable[[], Count]


class Meter:
    """Counts the server's queries over one connection that stays open."""

    def __init__(self, client: subprocess.Popen[str]) -> None:
        self._client = client

    def during(self, work: Callable[[], object]) -> Count:
        queries, began = self._read()
        work()
        later_queries, ended = self._read()
        return later_queries - queries, ended - began

    def _read(self) -> Count:
        self._client.stdin.write("show global status like 'Questions';\n")
        return int(self._client.stdout.readline().split()[1]), time.monotonic()


@contextlib.contextmanager
def loaded_server(buffer_pool: str) -> Iterator[tuple[str, Meter]]:
    with prepared_server(buffer_pool) as (server, name, sysbench), contextlib.ExitStack() as running:
        load = running.enter_context(subprocess.Popen([*sysbench, "--time=0", "run"], stdout=subprocess.DEVNULL))
        running.callback(load.terminate)
        command = [*server.client[:-1], "--batch", "--skip-column-names", "--unbuffered"]
        client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        yield name, Meter(running.enter_context(client))


def short_turn(meter: Meter, switch: Switch, kind: str) -> Count:
    def work() -> None:
        if kind == RECORDED:
            switch.agent.resume()
        time.sleep(SHORT_TURN_SECONDS)
        switch.agent.suspend()

    with switch.attached({UNTRACED: [], EMPTY: switch.empty, RECORDED: switch.own}[kind]):
        time.sleep(SETTLE_SECONDS)
        return meter.during(work)


def long_turn(meter: Meter, name: str, settings: dict[str, bool], kind: str) -> Count:
    with recording(name, **settings) if kind == RECORDED else contextlib.nullcontext():
        # The agent loads its program for devices within this time.
        time.sleep(LONG_TURN_SECONDS)
        return meter.during(partial(time.sleep, LONG_TURN_SECONDS))


def rounds(turns: dict[str, Turn], repeats: int, seconds: float) -> list[dict[str, float]]:
    """Return the transactions a second of each kind of turn, for each round."""
    chance, results, end = random.Random(0), [], time.monotonic() + seconds
    while time.monotonic() < end or len(results) < 5:
        counts: dict[str, list[Count]] = {kind: [] for kind in turns}
        for _ in range(repeats):
            for kind in chance.sample(list(turns), len(turns)):
                counts[kind].append(turns[kind]())
        sums = {kind: list(map(sum, zip(*each, strict=True))) for kind, each in counts.items()}
        results.append({kind: queries / spent / QUERIES_IN_TRANSACTION for kind, (queries, spent) in sums.items()})
    return results


def switched_rounds(name: str, settings: dict[str, bool], meter: Meter, seconds: float) -> list[dict[str, float]]:
    periods = {key: SLOWED * USUAL[key] for key in ("scan_interval", "interval")}
    # A call whose end the hooks miss looks as if it were stuck, and must not set off an incident.
    with recording(name, COMMAND, slower_than=3600, **periods, **settings) as (agent, _):
        time.sleep(WARM_SECONDS)
        switch = Switch(agent)
        agent.suspend()
        turns = {kind: partial(short_turn, meter, switch, kind) for kind in (UNTRACED, EMPTY, RECORDED)}
        return rounds(turns, TURNS_IN_ROUND, seconds)


def share_of_untraced(results: list[dict[str, float]], kind: str) -> tuple[float, float, float]:
    """Return the geometric mean over the rounds, and the ends of its 95% interval."""
    logarithms = [math.log(rates[kind] / rates[UNTRACED]) for rates in results]
    mean = statistics.mean(logarithms)
    margin = student_95(len(results) - 1) * statistics.stdev(logarithms) / math.sqrt(len(results))
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)


def student_95(degrees: int) -> float:
    """The factor for a two-sided 95% interval, by a series that is within 1% from four degrees of freedom."""
    z = statistics.NormalDist().inv_cdf(0.975)
    return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="for each buffer pool")
    parser.add_argument("--buffer-pools", nargs="+", default=["128M", "16M"], help="the table outgrows 16M")
    parser.add_argument("--restarts", action="store_true", help="start a whole agent for each turn")
    parser.add_argument("--without", nargs="+", default=[], choices=["waits", "devices"], help="settings to turn off")
    options = parser.parse_args()
    settings = dict.fromkeys(options.without, False)
    rows, targets = [], {}
    for pool in options.buffer_pools:
        with loaded_server(pool) as (name, meter):
            if options.restarts:
                turns = {kind: partial(long_turn, meter, name, settings, kind) for kind in (UNTRACED, RECORDED)}
                results = rounds(turns, 1, options.seconds)
            else:
                results = switched_rounds(name, settings, meter, options.seconds)
        untraced = statistics.mean(rates[UNTRACED] for rates in results)
        for kind in list(results[0])[1:]:
            share, low, high = share_of_untraced(results, kind)
            rows.append([pool, f"{untraced:.0f}", kind, str(len(results)), f"{share:.1%}", f"{low:.1%} to {high:.1%}"])
        is_met = share_of_untraced(results, RECORDED)[1] >= 0.97
        targets[f"With a buffer pool of {pool}, the interval shows throughput within 3% of untraced"] = is_met
    print(f"{hardware()}\n")
    print_table(["Buffer pool", "Untraced, a second", "With", "Rounds", "Of untraced", "95% interval"], rows)
    return print_targets(targets)


if __name__ == "__main__":
    sys.exit(main())
