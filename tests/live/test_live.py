"""Attaching with the real strace: what is counted, and how the target is left."""

import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import time

import pytest

from ioprofile.collectors.base import Options
from ioprofile.collectors.strace import collector as strace
from ioprofile.collectors.strace import listing
from ioprofile.system.process import Process, tree_of
from ioprofile.system.ptrace import explain_refusal

from support.common import IOPROFILE, ioprofile, report, require, require_program
from support.live import (
    attached,
    finish,
    go,
    python_target,
    remarks,
    require_tracing,
    started,
    state_of,
    the_one_error,
    total,
    tracer_of,
    wait_until,
)
from support.terminal import Terminal

OPEN = "fd = os.open('data', os.O_RDWR | os.O_CREAT)"
FOR_EVER = "while True: os.pwrite(fd, b'x', 0)"
FAMILY = """
gate, opener = os.pipe()
def work(name, times):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.read(gate, 1)
    for _ in range(times): os.write(fd, b'abc')
def child(*args):
    if not os.fork(): work(*args); os._exit(0)
def thread(*args): threading.Thread(target=work, args=args).start()
child('old-child', 11); thread('old-thread', 13)
"""


@pytest.fixture(autouse=True)
def _can_trace():
    require_tracing()


def path_with(folder, **scripts):
    """An environment whose only programs are strace and these scripts."""
    folder.mkdir()
    for name, script in {"strace": f'exec {shutil.which("strace")} "$@"', **scripts}.items():
        if script:
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
    return {**os.environ, "PATH": str(folder)}


def test_old_and_new_threads_and_children_are_counted(tmp_path):
    after = "child('new-child', 17); thread('new-thread', 19); os.write(opener, b'1234'); os.wait(); os.wait()"
    kept = tmp_path / "kept"
    with python_target(tmp_path, FAMILY, after) as target, attached("-p", target.pid, "-k", kept) as profiler:
        go(target)
        live = finish(profiler)
    for name, times in {"old-child": 11, "old-thread": 13, "new-child": 17, "new-thread": 19}.items():
        assert total(live, "count", "write", tmp_path / name) == times
        assert total(live, "bytes", "write", tmp_path / name) == 3 * times
    assert live == report(kept)
    assert profiler.said.count("slower") == 1
    header, *_, trailer = remarks(kept)
    assert [len(process["threads"]) for process in header["processes"]] == [2, 1]
    assert trailer["reason"] == "exit"
    assert trailer["accounted"]["wchar"] == 3 * (11 + 13 + 17 + 19) + 4


def test_a_child_born_while_attaching_is_caught(tmp_path, monkeypatch):
    after = "child('late', 23); print(flush=True); input(); os.write(opener, b'123'); os.wait(); os.wait()"
    real_strace = strace.StraceProcess
    with python_target(tmp_path, FAMILY, after) as target:

        def fork_first(*args):
            monkeypatch.undo()
            go(target)
            target.stdout.readline()
            return real_strace(*args)

        monkeypatch.setattr(strace, "StraceProcess", fork_first)
        collector = strace.StraceCollector()
        collector.start(Process.at(target.pid), Options(), [])
        go(target)
        capture = b"".join(iter(lambda: collector.read(0.1), None)) + collector.stop("exit")
    assert collector.stop() == b""
    (tmp_path / "kept").write_bytes(capture)
    assert total(report(tmp_path / "kept"), "count", "write", tmp_path / "late") == 23


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGKILL"])
def test_the_target_is_left_as_it_was(ending, stopped):
    with started("sleep", 100) as target:
        if stopped:
            target.send_signal(signal.SIGSTOP)
            wait_until(lambda: state_of(target.pid) == "T")
        with attached("-p", target.pid) as profiler:
            tracer = tracer_of(target.pid)
            assert tracer
            if ending == "SIGKILL":
                profiler.kill()
            else:
                assert not finish(profiler, signal.Signals[ending])["coverage"]["partial"]
            wait_until(lambda: state_of(tracer) in "XZ")
        assert tracer_of(target.pid) == 0
        wait_until(lambda: state_of(target.pid) == ("T" if stopped else "S"))


def test_a_busy_target_runs_on_when_we_are_killed_with_the_pipe_full(tmp_path):
    with python_target(tmp_path, OPEN, FOR_EVER) as target, attached("-p", target.pid) as profiler:
        profiler.send_signal(signal.SIGSTOP)
        go(target)

        def is_still():
            before = Process.at(target.pid).io_counters()
            time.sleep(0.2)
            return Process.at(target.pid).io_counters() == before

        wait_until(is_still)
        profiler.kill()
        wait_until(lambda: tracer_of(target.pid) == 0 and not is_still())


def test_the_run_time_ends_it_and_the_banner_heads_the_table(tmp_path):
    with python_target(tmp_path, OPEN, FOR_EVER) as target:
        go(target)
        done = ioprofile("-p", target.pid, "-s", 0.5, "-c", "sizes", "--collector", "strace", cwd=tmp_path)
    date, banner, heading, row = done.stdout.splitlines()
    assert re.search(r"\d\d:\d\d:\d\d", date) and banner == f"Tracing process ID {target.pid}"
    assert heading.split() == ["total", "pwrite64", "filename"] and row.endswith(f" {tmp_path}/data")
    assert os.listdir(tmp_path) == ["data"]


def test_a_killed_strace_is_reported():
    with started("sleep", 100) as target, attached("-p", target.pid) as profiler:
        os.kill(tracer_of(target.pid), signal.SIGKILL)
        assert "strace ended before the target" in " ".join(finish(profiler)["coverage"]["notes"])


def test_we_do_not_trace_ourselves_inside_the_tree(tmp_path):
    command = f"{shlex.join(IOPROFILE)} --collector strace -p $$ -s 0.3 -k kept; exit $?"
    subprocess.run(["sh", "-c", command], cwd=tmp_path, check=True, timeout=60, capture_output=True)
    assert [process["name"] for process in remarks(tmp_path / "kept")[0]["processes"]] == ["sh"]


def test_a_kept_file_is_private_and_holds_no_data(tmp_path):
    after = """
import socket
os.write(fd, b'SECRET'); os.pwritev(fd, [b'SECRET'], 0); os.pread(fd, 6, 0)
a, b = socket.socketpair(); a.sendmsg([b'SECRET']); b.recv(6)
os.execve('/bin/true', ['true', 'SECRET'], {'A': 'SECRET'})
"""
    kept = tmp_path / "kept"
    with (
        python_target(tmp_path, OPEN, after) as target,
        attached("-p", target.pid, "-k", kept, "--all-fds") as profiler,
    ):
        go(target)
        assert total(finish(profiler), "bytes", "sendmsg", "") == 6
    assert kept.stat().st_mode & 0o777 == 0o600
    text = kept.read_text()
    assert text.startswith("COMMAND") and "execve(" in text and "SECRET" not in text


def test_libaio_shows_its_size_but_not_its_data(tmp_path):
    calls = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}.get(os.uname().machine)
    require(calls, "the numbers of the libaio calls are not known for this machine")
    after = f"""
import ctypes as c, struct
setup, submit, get_events = {calls}
call, context, data = c.CDLL(None).syscall, c.c_ulong(), c.create_string_buffer(b'SECRET')
request = c.create_string_buffer(struct.pack('QIIHhIQQqQII', 0, 0, 0, 1, 0, fd, c.addressof(data), 6, 0, 0, 0, 0))
call(setup, 1, c.byref(context))
call(submit, context, c.c_long(1), c.byref(c.pointer(request)))
call(get_events, context, c.c_long(1), c.c_long(1), c.create_string_buffer(32), None)
"""
    kept = tmp_path / "kept"
    with python_target(tmp_path, OPEN, after) as target, attached("-p", target.pid, "-k", kept) as profiler:
        go(target)
        assert total(finish(profiler), "bytes", "aio_write", tmp_path / "data") == 6
    assert (tmp_path / "data").read_text() == "SECRET" and "SECRET" not in kept.read_text()


def test_a_file_is_replaced_only_when_asked_and_only_by_a_capture(tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("precious")
    with started("sleep", 100) as target:
        args = "-p", target.pid, "-s", 0.1, "-k", kept, "--collector", "strace"
        assert "--force" in the_one_error(ioprofile(*args))
        with attached("-p", target.pid):
            assert re.search(r"already traced by 'strace' \(PID \d+\)", the_one_error(ioprofile(*args, "--force")))
        assert kept.read_text() == "precious" and os.listdir(tmp_path) == ["kept"]
        wait_until(lambda: tracer_of(target.pid) == 0)
        report(*args, "--force")
    assert remarks(kept)[-1]["reason"] == "time" and kept.stat().st_mode & 0o777 == 0o600


def assert_cut_cleanly(folder, kept, why, *args, **options):
    with python_target(folder, OPEN, FOR_EVER) as target:
        with attached("-p", target.pid, "-k", kept, *args, **options) as profiler:
            go(target)
            live = finish(profiler)
        assert tracer_of(target.pid) == 0
    assert why in profiler.said
    assert live["coverage"]["partial"] and total(live, "count", "write", "data") > 0
    assert live == report(kept) and kept.read_bytes().endswith(b"\n")


def test_the_size_cap_keeps_what_was_taken(tmp_path):
    assert_cut_cleanly(tmp_path, tmp_path / "kept", "--max-size", "--max-size", "200 kB")
    assert 100_000 < (tmp_path / "kept").stat().st_size <= 200_000


def test_a_failed_write_keeps_what_was_taken(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    assert_cut_cleanly(tmp_path, tmp_path / "kept", "File too large", preexec_fn=limit)


def test_a_full_disk_keeps_what_was_taken(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], capture_output=True)
    require(mounted.returncode == 0, "cannot mount a tmpfs")
    try:
        assert_cut_cleanly(tmp_path, disk / "kept", "almost full")
        assert shutil.disk_usage(disk).free > 0
    finally:
        subprocess.run(["umount", disk], check=True)


@pytest.mark.parametrize(
    "lsof", [None, "exit 1", f"exec {shutil.which('sleep')} 100"], ids=["missing", "fails", "hangs"]
)
def test_proc_stands_in_for_lsof(tmp_path, lsof):
    env, kept = path_with(tmp_path / "bin", lsof=lsof), tmp_path / "kept"
    after = "os.write(fd, b'12345')"
    with python_target(tmp_path, OPEN, after) as target, attached("-p", target.pid, "-k", kept, env=env) as profiler:
        assert [each.name for each in tree_of(Process.at(profiler.pid))[1:]] == ["strace"]
        go(target)
        live = finish(profiler)
    assert total(live, "bytes", "write", tmp_path / "data") == 5 and live["coverage"]["lines_not_understood"] == 0
    assert re.search(rf" 3u +REG .* {tmp_path}/data\n", kept.read_text())


def test_the_listing_from_proc_agrees_with_lsof(tmp_path):
    require_program("lsof")
    before = "os.mkfifo('fifo'); held = [open('a b\\xe9', 'w'), os.open('fifo', os.O_RDWR), os.open('.', 0)]"
    with python_target(tmp_path, before) as target:
        tree = [Process.at(target.pid)]
        ours, theirs = (
            [(row[1], *row[3:6], *row[7:]) for line in text.splitlines() if (row := line.split())[3][:1].isdigit()]
            for text in (listing.from_proc(tree), listing.from_lsof(tree))
        )
    assert ours == theirs and len(ours) == 6


@pytest.mark.parametrize(
    ("script", "remedy"), [(None, "apt-get install strace"), ("echo 'strace: bad option' >&2", "bad option")]
)
def test_a_missing_or_broken_strace_is_named(tmp_path, script, remedy):
    env = path_with(tmp_path / "bin", strace=script)
    with started("sleep", 100) as target:
        done = ioprofile("-p", target.pid, "--collector", "strace", "-k", tmp_path / "kept", env=env)
    assert remedy in the_one_error(done) and not (tmp_path / "kept").exists()


def test_a_missing_capability_is_named():
    require(os.geteuid() == 0, "needs root, to start a target as another user")
    drop = [require_program("setpriv"), "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    with started("sleep", 100, user=65534) as target:
        command = [*drop, *IOPROFILE, "-p", str(target.pid), "--collector", "strace"]
        assert "--cap-add SYS_PTRACE" in the_one_error(subprocess.run(command, capture_output=True, text=True))


@pytest.mark.parametrize(
    ("scope", "is_ours", "remedy"),
    [(0, False, "run ioprofile with sudo"), (1, True, "ptrace_scope=0"), (3, True, "reboot")],
)
def test_each_refusal_has_its_remedy(scope, is_ours, remedy):
    found_cause, found_remedy = explain_refusal(scope, is_root=False, is_capable=False, is_ours=is_ours)
    assert remedy in found_remedy
    assert ("Yama" if is_ours else "another user") in found_cause


def test_a_child_that_cannot_be_attached_is_reported(tmp_path):
    with python_target(tmp_path, FAMILY) as target:
        child = tree_of(Process.at(target.pid))[1]
        with attached("-p", child.pid), attached("-p", target.pid) as profiler:
            assert f"process {child.pid} " in " ".join(finish(profiler, signal.SIGINT)["coverage"]["notes"])


@pytest.mark.parametrize("args", ["-p 0", "-p 1,2", "-s 0", "-s nan", "-s -1", "--max-size lots", "--collector x"])
def test_wrong_usage(args):
    assert args.split()[0] in the_one_error(ioprofile("-b", "no-such-program", *args.split()), code=2)


def test_the_report_is_written_when_the_terminal_is_closed(tmp_path):
    terminal, saved = Terminal(tmp_path), tmp_path / "report"
    with python_target(tmp_path, OPEN, FOR_EVER) as target:
        go(target)
        command = [*IOPROFILE, "-p", target.pid, "--collector", "strace", "--format", "json", "-s", 100, "-o", saved]
        terminal.tmux("new-session", "-d", shlex.join(map(str, command)))
        try:
            wait_until(lambda: tracer_of(target.pid) and "Tracing" in terminal.text())
        finally:
            terminal.tmux("kill-server")
        wait_until(saved.exists)
        assert tracer_of(target.pid) == 0
    assert total(json.loads(saved.read_text()), "count", "pwrite64", tmp_path / "data") > 0
