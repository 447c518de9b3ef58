"""The CPU time and memory of the recording agent, over a long run beside MariaDB under sysbench. Run as root."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
from common import IOPROFILE, hardware, measure, print_table
from prometheus_client.parser import text_string_to_metric_families
from switched_agent import bpf_descriptors
from tracers import print_targets

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.databases import Server, mariadb

SETTINGS = """
scan_interval = {scan_interval}
waits = {waits}
devices = {devices}
[publish]
textfile = "agent.prom"
interval = {interval}
[[watch]]
process = "{name}"
[recorder]
dir = "incidents"
keep = {keep}
slower_than = {slower_than}
"""
USUAL = {"scan_interval": 2, "interval": 15, "keep": 300, "slower_than": 1, "waits": True, "devices": True}
SAMPLE_SECONDS = 5
MB = 1e6


def metric(folder: Path, name: str) -> float:
    with contextlib.suppress(FileNotFoundError):
        families = text_string_to_metric_families((folder / "agent.prom").read_text())
        return sum(each.value for family in families for each in family.samples if each.name == f"ioprofile_{name}")
    return 0


@contextlib.contextmanager
def recording(name: str, command: Sequence[str] = IOPROFILE, **settings: float) -> Iterator[tuple[psutil.Popen, Path]]:
    """Yield an agent that is tracing the processes of this name, and its folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        values = {key: json.dumps(value) for key, value in (USUAL | settings).items()}
        (folder / "agent.toml").write_text(SETTINGS.format(name=name, **values))
        agent = psutil.Popen([*command, "agent", "-c", folder / "agent.toml"])
        try:
            # The agent first publishes once it has attached.
            while not (folder / "agent.prom").exists():
                if agent.poll() is not None:
                    sys.exit("the agent did not start")
                time.sleep(0.1)
            yield agent, folder
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                agent.terminate()
                agent.resume()
            agent.wait()


def kernel_bytes(pid: int) -> int:
    """The memory of a process's eBPF maps, which the kernel holds for it."""
    maps = {info["map_id"]: int(info["memlock"]) for info in bpf_descriptors(pid).values() if "map_type" in info}
    return sum(maps.values())


def own_bytes(agent: psutil.Process) -> int:
    """The resident size less the rings, which it counts twice because each is mapped twice in a row."""
    return sum(mapping.rss for mapping in agent.memory_maps() if "bpf-map" not in mapping.path)


def rate_in(printed: str) -> float:
    return float(re.search(r"transactions:.*\(([\d.]+) per sec", printed)[1])


def long_run(sysbench: list[str], name: str, seconds: int, keep: float) -> dict[str, bool]:
    with (
        recording(name, keep=keep) as (agent, folder),
        subprocess.Popen([*sysbench, f"--time={seconds}", "run"], stdout=subprocess.PIPE, text=True) as load,
    ):
        # The agent loads its program for devices when it first sees a call.
        time.sleep(SAMPLE_SECONDS)
        began, before, resident, own = time.monotonic(), sum(agent.cpu_times()[:4]), [], []
        while load.poll() is None:
            resident.append(agent.memory_info().rss)
            own.append(own_bytes(agent))
            with contextlib.suppress(subprocess.TimeoutExpired):
                load.wait(SAMPLE_SECONDS)
        share = (sum(agent.cpu_times()[:4]) - before) / (time.monotonic() - began)
        rate, maps = rate_in(load.stdout.read()), kernel_bytes(agent.pid)
        calls, lost = metric(folder, "io_calls_total"), metric(folder, "watch_lost_calls_total")
        held, incidents = metric(folder, "recorder_history_bytes"), metric(folder, "incidents_total")
    quarters = [max(resident[len(resident) * n // 4 : len(resident) * (n + 1) // 4] or [0]) for n in range(4)]
    print(f"{seconds} s at {rate:.0f} transactions a second: {calls:,.0f} calls, {lost:.0f} lost")
    print(f"{incidents:.0f} incidents; the last {keep:g} s take {held / MB:.1f} MB\n")
    print_table(
        ["CPU, of one core", "Resident MB, highest of each quarter", "With the eBPF maps, MB"],
        [[f"{share:.2%}", ", ".join(f"{each / MB:.0f}" for each in quarters), f"{(max(own) + maps) / MB:.0f}"]],
    )
    return {
        "The agent takes under 2% of a core": share < 0.02,
        "It stays under 150 MB, with its eBPF maps": max(own) + maps < 150 * MB,
        "Its memory is flat: the last quarter is within 3% of the second": quarters[3] < 1.03 * quarters[1],
        "It saw calls, and lost none": calls > 0 and not lost,
    }


@contextlib.contextmanager
def prepared_server(buffer_pool: str) -> Iterator[tuple[Server, str, list[str]]]:
    """Yield a server with sysbench's table, the name of its process, and sysbench's command."""
    name = f"db-{os.getpid()}"
    with mariadb(f"innodb_buffer_pool_size={buffer_pool}", name=name) as server:
        server.sql("create database sbtest")
        sysbench = ["sysbench", "oltp_read_write", f"--mysql-socket={server.folder}/socket", "--mysql-user=root"]
        sysbench += ["--table-size=100000", "--threads=4"]
        measure([*sysbench, "prepare"])
        yield server, name, sysbench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=1200)
    parser.add_argument("--rate", type=int, default=0, help="transactions a second; 0 is no limit")
    parser.add_argument("--keep", type=float, default=USUAL["keep"], help="the recorder's setting, in seconds")
    options = parser.parse_args()
    # The table outgrows the buffer pool, so pages are read and written all the time.
    with prepared_server("16M") as (_, name, sysbench):
        targets = long_run([*sysbench, f"--rate={options.rate}"], name, options.seconds, options.keep)
    print(f"{hardware()}, load average {os.getloadavg()[0]:.1f}")
    return print_targets(targets)


if __name__ == "__main__":
    sys.exit(main())
