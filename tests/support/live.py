"""Targets to attach to, and a profiler that runs beside the test."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

from ioprofile.system.process import numbered_entries, proc_text, status_of

from support.common import IOPROFILE, require, require_program


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def require_tracing():
    """These tests attach to a sibling, which Yama allows only to root."""
    require_program("strace")
    require(os.geteuid() == 0 or not int(proc_text("sys/kernel/yama/ptrace_scope") or 0), "Yama forbids attaching")


@contextlib.contextmanager
def started(*command, **options):
    """A process in a group of its own. Afterwards the group is gone."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def python_target(folder, before="", after=""):
    """Runs `before` in the folder, then waits for `go(target)` to run `after`."""
    code = f"import os, sys, threading, time\n{before}\nprint(flush=True)\ninput()\n{after}"
    with started(
        sys.executable, "-S", "-Wignore", "-c", code, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as target:
        assert target.stdout.readline()
        yield target


def go(target):
    target.stdin.write(b"\n")
    target.stdin.flush()


@contextlib.contextmanager
def attached(*args, **options):
    """A profiler that has said that it is attached."""
    require_tracing()
    command = [*IOPROFILE, "--collector", "strace", "--format", "json", "-s", 100, *args]
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, **options) as profiler:
        said = []
        while b"Tracing process ID" not in b"".join(said[-1:]):
            said.append(profiler.stderr.readline())
            assert said[-1], said
        profiler.said = b"".join(said).decode()
        yield profiler


def finish(profiler, ending=None):
    """Its report, after the given signal or its own end."""
    if ending:
        profiler.send_signal(ending)
    out, err = profiler.communicate(timeout=60)
    profiler.said += err.decode()
    assert profiler.returncode == 0, profiler.said
    return json.loads(out)


def total(report, measure, call, filename):
    """The sum over the rows whose call and file name contain these words."""
    return sum(row[measure] for row in report["rows"] if call in row["call"] and str(filename) in row["filename"])


def remarks(capture):
    """The header, the notes and the trailer of a kept capture."""
    lines = capture.read_bytes().split(b"\n")
    return [json.loads(line.partition(b" ")[2]) for line in lines if line.startswith(b"#ioprofile ")]


def tracer_of(pid):
    return int(status_of(pid)["TracerPid"])


def state_of(pid):
    return status_of(pid).get("State", "X")[0]


def descriptor_facts(pid):
    """The fdinfo of each descriptor. A running process may close one at any moment, and its text is then empty."""
    return [proc_text(f"{pid}/fdinfo/{fd}") for fd in numbered_entries(f"{pid}/fd")]


def the_one_error(done, code=1):
    assert done.returncode == code, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr
