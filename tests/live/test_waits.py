"""`--waits` and the threads' times, against real causes of waiting."""

import contextlib
import signal
import subprocess
import time
from collections import Counter

import pytest

from ioprofile.aggregate.table import WAITS, Detail

from support import stages
from support.common import IOPROFILE, require_ebpf, require_program
from support.ebpf import child_cgroup, cold_file, launch, python, watching
from support.ledger import read_files
from support.live import finish, go, python_target, state_of, wait_until

IMPORTS = "import fcntl, mmap\n"
COMMITS = """
fd = os.open("disk/log", os.O_WRONLY | os.O_CREAT)
for _ in range(53):
    os.write(fd, bytes(5000))
    os.fsync(fd)
"""


@pytest.fixture(autouse=True)
def _needs_ebpf():
    require_ebpf()


def run(folder, code, *flags):
    launch(folder, python(IMPORTS + code), "--waits", *flags)
    return kept(folder)


def kept(folder):
    return read_files(folder / "kept", detail=Detail.ALL, calls=("all",))


def waits_of(table, call, path):
    rows = [row for row in table.rows if (row.call, row.filename) == (call, str(path))]
    assert rows
    for row in rows:
        assert sum(row.waits) == pytest.approx(row.seconds)
    return {wait: sum(row.waits[i] for row in rows) for i, wait in enumerate(WAITS)}


def blocked(waits):
    """The time in which the call slept. Unlike the whole, it does not grow with the machine's load."""
    return sum(waits.values()) - waits["cpu"] - waits["run_queue"]


def total(table, part):
    return sum(getattr(time, part) for time in table.times)


@pytest.mark.parametrize("kind", [("ext4",), ("ext4", "-O", "fast_commit"), ("xfs",)], ids=" ".join)
def test_fsync_waits_for_the_journal_and_the_device(tmp_path, kind):
    with stages.own_disk(tmp_path, *kind) as disk:
        table = run(tmp_path, COMMITS)
    waits = waits_of(table, "fsync", disk / "log")
    assert waits["journal"] > 0.2 * blocked(waits)
    assert waits["storage"] > 0
    assert waits["journal"] + waits["storage"] > 0.9 * blocked(waits)
    assert total(table, "file_wait") >= 0.99 * blocked(waits)


def test_stacks_that_come_again_and_again_in_one_call_are_not_taken_for_each_other(tmp_path):
    # Only the file that grows needs a commit. The program learns both stacks within the first rounds.
    code = """
grown, kept = (os.open(f"disk/{name}", os.O_WRONLY | os.O_CREAT) for name in ("grown", "overwritten"))
os.write(kept, bytes(4096)); os.fsync(kept)
for _ in range(150):
    os.write(grown, bytes(4096)); os.fdatasync(grown)
    os.pwrite(kept, bytes(4096), 0); os.fdatasync(kept)
"""
    with stages.own_disk(tmp_path) as disk:
        run(tmp_path, code, "--events")
    events = []
    read_files(tmp_path / "kept", on_events=events.extend)
    commits = Counter(
        event.filename for event in events if event.call == "fdatasync" and event.waits[WAITS.index("journal")]
    )
    assert commits[str(disk / "overwritten")] == 0
    # A commit may end before its thread has gone to sleep.
    assert commits[str(disk / "grown")] > 100
    assert waits_of(kept(tmp_path), "fdatasync", disk / "overwritten")["storage"] > 0


def test_without_the_kernels_symbols_a_note_says_what_cannot_be_told(tmp_path):
    hide = 'mount --bind /dev/null /proc/kallsyms && exec "$@"'
    profile = [*IOPROFILE, "run", "--collector", "ebpf", "--waits", "-k", "kept", "--"]
    with stages.own_disk(tmp_path) as disk:
        command = ["unshare", "--mount", "sh", "-c", hide, "sh", *profile, *python(COMMITS)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "kptr_restrict" in done.stderr
    table = kept(tmp_path)
    waits = waits_of(table, "fsync", disk / "log")
    assert waits["journal"] == 0 < min(waits["storage"], waits["other"])
    assert total(table, "file_wait") >= 0.99 * blocked(waits)


@pytest.mark.parametrize("flags", [(), ("--waits",)])
def test_waiting_for_a_cpu_agrees_with_schedstat(tmp_path, flags):
    with stages.busy_cpu() as pin:
        code = (
            f"{pin}fd = os.open('log', os.O_WRONLY | os.O_CREAT); block = bytes(4 << 20); end = time.time() + 1.2\n"
            "while time.time() < end: os.pwrite(fd, block, 0)\n"
            "os.write(1, open('/proc/self/schedstat', 'rb').read()); os._exit(0)"
        )
        table, said = launch(tmp_path, python(code), *flags)
    cpu, run_queue, _ = (int(word) / 1e9 for word in said.split())
    # Starting and ending add a little that lies outside one account or the other.
    assert total(table, "run_queue") == pytest.approx(run_queue, rel=0.15)
    assert total(table, "cpu") == pytest.approx(cpu, rel=0.15, abs=0.02)
    assert all((time.file_wait is not None) == bool(flags) for time in table.times)


def test_a_call_that_is_preempted_waits_for_a_cpu_and_not_for_its_file(tmp_path):
    # A read of /dev/zero gives way after each page, even on kernels that preempt no call.
    with stages.busy_cpu() as pin:
        code = f"{pin}fd = os.open('/dev/zero', 0)\nfor _ in range(3): os.read(fd, 32 << 20)"
        launch(tmp_path, python(code), "--waits", "--all-fds")
    table = read_files(tmp_path / "kept", all_fds=True)
    waits = waits_of(table, "read", "/dev/zero")
    assert waits["run_queue"] > 0.5 * waits["cpu"] > blocked(waits)


def test_no_sleep_passes_for_time_on_the_cpu(tmp_path):
    """Some kernels now and then switch to a thread without running the hook, so it takes many sleeps to show."""
    code = """
import ctypes, resource, struct
libc, slept, end = ctypes.CDLL(None), 0, time.monotonic() + 5
timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
while time.monotonic() < end:
    libc.timerfd_settime(timer, 0, struct.pack("4q", 0, 0, 0, 500_000), None)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    os.read(timer, 8)
    slept += resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw > before
print(slept)
"""
    _, said = launch(tmp_path, python(code), "--waits", "--events", "--all-fds")
    events = []
    read_files(tmp_path / "kept", all_fds=True, on_events=events.extend)
    left_the_cpu = [event for event in events if (event.call, event.bytes) == ("read", 8) and any(event.waits[1:])]
    assert len(left_the_cpu) >= int(said) > 0


@pytest.mark.parametrize(("function", "call"), [("flock", "flock"), ("lockf", "fcntl")])
def test_a_wait_for_a_file_lock(tmp_path, function, call):
    take = f"fcntl.{function}(file, fcntl.LOCK_EX)"
    with (
        stages.held_lock(tmp_path / "lock", function) as holder,
        python_target(tmp_path, IMPORTS + "file = open('lock', 'w')", take) as target,
        watching("-p", target.pid, "--waits", "-k", tmp_path / "kept") as profiler,
    ):
        go(target)
        wait_until(lambda: is_waiting_for_lock(target.pid))
        time.sleep(0.3)
        holder.kill()
        finish(profiler)
    waits = waits_of(kept(tmp_path), call, tmp_path / "lock")
    assert waits["lock"] > max(0.29, 0.99 * blocked(waits))


def is_waiting_for_lock(pid):
    with open("/proc/locks") as locks:
        return any("->" in line and f" {pid} " in line for line in locks)


@pytest.mark.parametrize("began_before", [True, False])
def test_a_call_that_never_returns_is_a_wait_on_files_and_a_sleep_is_not(tmp_path, began_before):
    before = IMPORTS + "file = open('lock', 'w'); threading.Thread(target=time.sleep, args=[99]).start()"
    with (
        stages.held_lock(tmp_path / "lock"),
        python_target(tmp_path, before, "fcntl.flock(file, fcntl.LOCK_EX)") as target,
    ):
        if began_before:
            go(target)
            wait_until(lambda: is_waiting_for_lock(target.pid))
        with watching("-p", target.pid, "--waits", "-k", tmp_path / "kept") as profiler:
            if not began_before:
                go(target)
                wait_until(lambda: is_waiting_for_lock(target.pid))
            time.sleep(0.5)
            finish(profiler, signal.SIGINT)
    table = kept(tmp_path)
    assert sum(time.file_wait for time in table.times if time.thread == target.pid) > 0.49
    sleeper = [time for time in table.times if time.thread != target.pid]
    assert sum(time.seconds for time in sleeper) > 0.49
    assert sum(time.file_wait for time in sleeper) == 0
    assert [(call.call, call.wait) for call in table.in_flight] == [("flock", "lock")]


def test_a_write_to_a_frozen_file_system_waits_for_a_lock(tmp_path):
    fsfreeze = require_program("fsfreeze")
    opening = "fd = os.open('disk/log', os.O_WRONLY | os.O_CREAT)"
    with (
        stages.own_disk(tmp_path) as disk,
        python_target(tmp_path, opening, "os.write(fd, b'x')") as target,
        watching("-p", target.pid, "--waits", "-k", tmp_path / "kept") as profiler,
    ):
        with contextlib.ExitStack() as thaw:
            subprocess.run([fsfreeze, "--freeze", disk], check=True)
            thaw.callback(subprocess.run, [fsfreeze, "--unfreeze", disk], check=True)
            go(target)
            wait_until(lambda: state_of(target.pid) == "D")
            time.sleep(0.2)
        finish(profiler)
    assert waits_of(kept(tmp_path), "write", disk / "log")["lock"] > 0.19


def test_reads_that_a_cgroup_holds_back_are_throttled_and_others_are_not(tmp_path):
    reads = "fd = os.open('disk/{}', os.O_DIRECT)\nfor _ in range(11): os.preadv(fd, [mmap.mmap(-1, 4096)], 0)\n"
    with stages.own_disk(tmp_path) as disk, stages.throttled_reads(disk, 10) as join:
        free, limited = (cold_file(disk / name, 4096) for name in ("free", "limited"))
        table = run(tmp_path, reads.format("free") + join + reads.format("limited"))
    assert waits_of(table, "preadv2", free)["throttle"] == 0
    assert waits_of(table, "preadv2", limited)["throttle"] > 0.3


def test_a_writer_of_too_many_dirty_pages_is_throttled(tmp_path):
    with stages.own_disk(tmp_path) as disk, stages.few_dirty_pages(disk):
        table = run(tmp_path, "put('disk/dump', 8, 1 << 20)")
    waits = waits_of(table, "write", disk / "dump")
    assert waits["throttle"] > 0.5 * blocked(waits) > 0


def test_reads_writes_and_faults_on_a_slow_fuse_server_are_remote(tmp_path):
    code = (
        "fd = os.open('remote/data', os.O_RDWR); os.pread(fd, 1, 0); os.pwrite(fd, b'x', 0)\n"
        "os.fsync(fd); mmap.mmap(fd, 0)[32 << 20]\n"
        "os.sendfile(os.open('copy', os.O_WRONLY | os.O_CREAT), fd, 16 << 20, 4096)"
    )
    with stages.slow_fuse(tmp_path, 0.1) as path:
        table = run(tmp_path, code, "--events")
    events = []
    read_files(tmp_path / "kept", on_events=events.extend)
    (sync,) = (event for event in events if event.call == "fsync")
    assert sync.waits == pytest.approx(list(waits_of(table, "fsync", path).values()))
    # Each file of a copy bears half of its time, and half of each wait.
    halves = [waits_of(table, "sendfile", name) for name in (path, tmp_path / "copy")]
    assert halves[0] == pytest.approx(halves[1], abs=1e-6)
    assert halves[0]["remote"] > 0.02
    calls = ["pread64", "pwrite64", "fsync"]
    if not any("page faults" in note for note in table.coverage.notes):
        calls.append("mmap_read")
    for call in calls:
        waits = waits_of(table, call, path)
        assert waits["remote"] > max(0.05, 0.99 * blocked(waits)), call
    assert total(table, "file_wait") > 0.3


@pytest.mark.parametrize("engine", ["libaio", "io_uring"])
def test_a_thread_that_awaits_its_requests_waits_on_files(tmp_path, engine):
    fio = [require_program("fio"), "--name=job", f"--ioengine={engine}", "--direct=1", "--thread"]
    with stages.own_disk(tmp_path) as disk, stages.throttled_reads(disk, 10) as join:
        path = cold_file(disk / "data", 11 * 4096)
        table = run(tmp_path, f"{join}os.execv({fio[0]!r}, {[*fio, f'--filename={path}']!r})")
    (call,) = {row.call for row in table.rows if row.filename == str(path) and row.bytes}
    waits = waits_of(table, call, path)
    assert waits["storage"] > 0.3
    (worker,) = {row.thread for row in table.rows if row.filename == str(path) and row.bytes}
    times = [time for time in table.times if time.thread == worker]
    assert sum(time.file_wait + time.run_queue for time in times) > 0.7 * waits["storage"]


def test_threads_that_live_a_millisecond_are_all_in_the_ledger(tmp_path):
    code = (
        "def work():\n    for _ in range(50000): pass\n"
        "for _ in range(101): thread = threading.Thread(target=work); thread.start(); thread.join()\n"
        "time.sleep(0.05); print(time.process_time() - time.thread_time())"
    )
    table, said = launch(tmp_path, python(code))
    threads = [time for time in table.times if time.thread != time.process]
    assert len({time.thread for time in threads}) == 101
    assert 0.6 < sum(time.cpu for time in threads) / float(said) < 1.5


def test_a_cgroups_thread_that_makes_no_call_is_in_the_ledger(tmp_path):
    with child_cgroup("") as group, python_target(tmp_path, after="while True: pass") as target:
        (group / "cgroup.procs").write_text(str(target.pid))
        with watching("--cgroup", group, "-k", tmp_path / "kept") as profiler:
            go(target)
            wait_until(lambda: state_of(target.pid) == "R")
            time.sleep(0.5)
            finish(profiler, signal.SIGINT)
    table = kept(tmp_path)
    assert total(table, "seconds") * 1.02 > total(table, "cpu") + total(table, "run_queue") > 0.3
