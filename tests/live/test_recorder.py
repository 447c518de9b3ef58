"""The flight recorder, and the one program that serves all watches.

Where incidents are counted, services work on tmpfs and pressure is off, so that the machine's own
I/O cannot add one.
"""

import fcntl
import os
import re
import signal
import stat
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.agents import ROLE, SERVE, fetch, reaches, running_agent, service, settings, value
from support.common import IOPROFILE, report, require_ebpf, require_program
from support.ebpf import child_cgroup
from support.live import descriptor_facts, started, total, wait_until
from support.stages import own_disk


@pytest.fixture
def name():
    require_ebpf()
    return f"iop{uuid.uuid4().hex}"


@pytest.fixture
def memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def exceeds(agent, least, name, **labels):
    wait_until(lambda: value(fetch(agent.url), name, **labels) > least)


def in_background(code):
    return f"import threading, fcntl; threading.Thread(target=lambda: {code}).start()"


def test_one_stall_makes_one_capture_that_reaches_back_as_far_as_keep(memory, name):
    text = f'[[watch]]\nprocess = "{name}"\n[recorder]\ndir = "incidents"\n'
    text += "keep = 7\nafter = 1\nslower_than = 2\npressure = 0\nmin_gap = 0"
    with service(memory, name) as do, running_agent(memory, text) as agent, open(memory / "lock", "w") as lock:
        reaches(agent.url, 1, "watch_traced_processes")
        # This file's name is announced only here, in a second that the capture will not hold.
        do("kept = os.open('kept', os.O_WRONLY | os.O_CREAT); os.write(kept, b'x'); put('early.ledger', 3)")
        reaches(agent.url, 3, "io_calls_total", role=ROLE, operation="write")
        time.sleep(6)
        fcntl.flock(lock, fcntl.LOCK_EX)
        do(in_background("fcntl.flock(open('lock'), fcntl.LOCK_EX)"))
        do("for _ in range(40): os.write(kept, b'x')")
        reaches(agent.url, 1, "recorder_captures_total", outcome="saved")
        exceeds(agent, 2.2, "io_oldest_call_seconds")
        lock.close()
        exceeds(agent, 2, "io_wait_seconds_total", cause="lock")
        reaches(agent.url, 0, "io_oldest_call_seconds")
        metrics = fetch(agent.url)
    assert value(metrics, "incidents_total") == value(metrics, "incidents_total", trigger="stuck_call") == 1
    assert value(metrics, "io_latency_seconds_count", operation="lock") == 1
    assert value(metrics, "io_latency_seconds_bucket", operation="lock", le="2.147483648") == 0
    (saved,) = (memory / "incidents").iterdir()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    table = report(saved)
    assert (total(table, "count", "write", "/kept"), total(table, "count", "write", "/early")) == (40, 0)
    assert (table["coverage"]["partial"], table["coverage"]["calls_without_file"]) == (False, 0)
    assert total(report(saved, "--until", 1), "count", "write", "/kept") == 0
    assert [row["command"] for row in report(saved, "-g", "command")["rows"] if row["call"] == "write"] == [name[:15]]
    explained = report("explain", saved)
    assert explained["rows"][0]["kind"] in ("stuck_call", "lock_waits")
    assert explained["in_flight"][0]["filename"] == str(memory / "lock")
    assert re.search(rf'incident: {name} had waited .* flock .* finding is ".+": see .*{saved}', agent.said)


# It submits one libaio request twice, and never calls io_getevents.
UNREAPED_REQUEST = """
import ctypes, struct
io_setup, io_submit = {'x86_64': (206, 209), 'aarch64': (0, 2)}[os.uname().machine]
syscall, context, data = ctypes.CDLL(None).syscall, ctypes.c_ulong(), ctypes.create_string_buffer(1)
fd = os.open('data', os.O_RDWR | os.O_CREAT)
iocb = ctypes.create_string_buffer(struct.pack('16xHhIQQ24x', 1, 0, fd, ctypes.addressof(data), 1))
assert syscall(io_setup, 8, ctypes.byref(context)) == 0
for _ in range(2): assert syscall(io_submit, context, 1, ctypes.byref(ctypes.pointer(iocb))) == 1
"""


def test_a_capture_says_what_the_program_could_not_see(memory, name):
    text = f'[[watch]]\nprocess = "{name}"\n[recorder]\ndir = "incidents"\npressure = 0\nslower_than = 60'
    with service(memory, name) as do, running_agent(memory, text) as agent:
        reaches(agent.url, 1, "watch_traced_processes")
        do(f"exec({UNREAPED_REQUEST!r})")
        reaches(agent.url, 1, "io_calls_total", operation="write")
        agent.send_signal(signal.SIGUSR1)
        reaches(agent.url, 1, "recorder_captures_total", outcome="saved")
    (saved,) = (memory / "incidents").iterdir()
    assert "1 libaio requests were reaped without io_getevents" in " ".join(report(saved)["coverage"]["notes"])


@contextmanager
def frozen(disk):
    fsfreeze = require_program("fsfreeze")
    subprocess.run([fsfreeze, "--freeze", disk], check=True)
    try:
        yield
    finally:
        subprocess.run([fsfreeze, "--unfreeze", disk], check=True)


def test_watching_goes_on_while_its_own_disk_stalls_and_a_full_disk_loses_nothing(tmp_path, memory, name):
    with own_disk(tmp_path) as disk:
        text = f'textfile = "{disk}/io.prom"\ninterval = 0.1\n[[watch]]\nprocess = "{name}"\n'
        text += f'[recorder]\ndir = "{disk}/incidents"\nafter = 0\nslower_than = 1\npressure = 0\nmin_gap = "1h"'
        with service(memory, name) as do, running_agent(memory, text) as agent:
            reaches(agent.url, 1, "watch_traced_processes")
            do(f"put('{disk}/data', 1)")
            exceeds(agent, 0, "io_bytes_total", mount=str(disk))
            with frozen(disk):
                do(in_background(f"put('{disk}/data', 1)"))
                reaches(agent.url, 1, "recorder_unsaved_captures")
                do("put('a.ledger', 7)")
                reaches(agent.url, 7, "io_calls_total", role=ROLE, operation="write")
                assert value(fetch(agent.url), "recorder_captures_total") == 0
            reaches(agent.url, 1, "recorder_captures_total", outcome="saved")
            (first,) = (disk / "incidents").iterdir()
            whole = first.read_bytes()

            with open(disk / "filler", "wb") as filler, suppress(OSError):
                os.posix_fallocate(filler.fileno(), 0, 1 << 40)
            agent.send_signal(signal.SIGUSR1)
            wait_until(lambda: "waits in memory" in agent.stderr.readline())
            assert (list((disk / "incidents").iterdir()), first.read_bytes()) == ([first], whole)
            (disk / "filler").unlink()
        (asked,) = (disk / "incidents").glob("*-signal.capture")
        assert total(report(asked), "count", "write", "a.ledger") == 7
        assert report("explain", first)["in_flight"][0]["filename"] == str(disk / "data")


def maps_of_threads(pid):
    """Each loaded program has one map of type BPF_MAP_TYPE_TASK_STORAGE."""
    return {re.search(r"map_id:\s+(\d+)", info)[1] for info in descriptor_facts(pid) if "map_type:\t29\n" in info}


def test_one_program_serves_overlapping_watches_and_processes_that_no_scan_finds(memory, name):
    with child_cgroup("") as parent:
        for leaf in (*(f"job-{number}" for number in range(1, 300)), "job-99/step", "other"):
            (parent / leaf).mkdir()
        watches = {"a": f'process = "a{name}"', "b": f'process = "b{name}"', "jobs": f'cgroup = "{parent}/job-*"'}
        text = "".join(f'[[watch]]\nname = "{label}"\n{target}\n' for label, target in watches.items())

        def brief_child(writes, leaf=None):
            join = f"open('{parent / leaf}/cgroup.procs', 'wb', 0).write(b'0')" if leaf else "0"
            return f"os.wait() if os.fork() else ({join}, put('x.ledger', {writes}), os._exit(0))"

        with (
            service(memory, f"a{name}") as in_a,
            service(memory, f"b{name}") as in_b,
            service(memory, f"c{name}") as outside,
            running_agent(memory, text) as agent,
        ):
            reaches(agent.url, 2, "watch_traced_processes")
            assert len(maps_of_threads(agent.pid)) == 1
            in_a(brief_child(1))
            in_b(brief_child(10))
            in_b(brief_child(100, "job-1"))
            outside(brief_child(1000, "job-99/step"))
            outside(brief_child(5, "other"))
            outside(brief_child(2000, "job-1"))
            reaches(agent.url, 3100, "io_bytes_total", role=ROLE, watch="jobs")
            metrics = fetch(agent.url)
    assert [value(metrics, "io_bytes_total", role=ROLE, watch=watch) for watch in "ab"] == [1, 110]


def test_a_cgroup_is_counted_from_another_pid_namespace(memory, name):
    apart = [require_program("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    with child_cgroup("") as group, service(memory, name) as do:
        path = settings(memory, f'{SERVE}[[watch]]\ncgroup = "{group}"')
        with started(*apart, *IOPROFILE, "agent", "-c", path, stderr=subprocess.PIPE, text=True) as agent:
            url = next(line for line in agent.stderr if "serving " in line).split()[-1]
            wait_until(lambda: "io_oldest_call_seconds{" in fetch(url))
            do(f"open('{group}/cgroup.procs', 'wb', 0).write(b'0'); put('a.ledger', 9)")
            reaches(url, 9, "io_bytes_total", role=ROLE)
