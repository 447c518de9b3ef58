import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ioprofile.history.store import parse_own
from ioprofile.recorder.task import run_task
from ioprofile.system.threads.files import ProcFiles

from support import stages
from support.common import IOPROFILE, ROOT, ioprofile, report, require_ebpf, require_program
from support.unprivileged import as_user

MIB = 1 << 20


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:  # on a disk, and open to another user
        os.chmod(name, 0o777)
        yield Path(name)


def only_record(folder):
    (record,) = parse_own((folder / "h").read_text(), "h").records
    return record


def run(folder, *args, prefix=(), **options):
    command = [*prefix, *IOPROFILE, "run", "--history", "h", "--task", "t", *args]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, **options)
    assert (folder / "h").exists(), done.stderr
    return done, only_record(folder)


def python(code):
    return "--", sys.executable, "-S", "-c", code


def test_a_small_failed_task(folder):
    names = {**os.environ, "IOPROFILE_NODE": "first", "SLURMD_NODENAME": "second"}
    done, record = run(folder, "--", "sh", "-c", "sleep 0.3; exit 3 # secret", env=names)
    assert (done.returncode, record.exit_status, record.succeeded, record.node) == (3, 3, False, "first")
    assert record.runtime_s >= 0.3
    assert 0 < record.peak_memory_bytes < 6 * MIB
    assert "t on first failed (exit 3)" in done.stderr.splitlines()[-1]
    assert "secret" not in (folder / "h").read_text()


def test_children_add_up_and_shared_pages_count_once(folder):
    code = """import os, time
shared = b"s" * (60 << 20)
child = os.fork()
own = b"o" * (40 << 20)
time.sleep(1.5)
child and os.wait()"""
    assert 135 * MIB < run(folder, *python(code))[1].peak_memory_bytes < 175 * MIB


def test_disk_is_the_peak_with_deleted_files(folder):
    code = """import os, time
with open("scratch", "wb", 0) as file:
    os.unlink("scratch"); file.write(os.urandom(4 << 20)); time.sleep(0.7)
open("result", "wb").write(os.urandom(1 << 20))"""
    assert run(folder, *python(code))[1].disk_bytes == pytest.approx(4 * MIB, rel=0.05)


def test_an_orphans_cpu_time_counts(folder):
    code = """import os, time
ended, held = os.pipe()
if not os.fork():
    if not os.fork():
        while time.process_time() < 0.4: pass
    os._exit(0)
os.close(held); os.read(ended, 1)"""
    record = run(folder, *python(code))[1]
    assert 0.35 < record.runtime_s * record.cpu_percent / 100 < 0.7


def test_io_by_class(folder):
    require_ebpf()
    code = """import mmap, os
block, fd = mmap.mmap(-1, 4096), os.open("data", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
for _ in range(100): os.write(fd, block)
for _ in range(3): os.fsync(fd)
for n in range(41): os.preadv(fd, [block], n * 37 % 100 * 4096)"""
    done, record = run(folder, "--path", "nothing", "-k", "kept", *python(code))
    assert "no call matches" in done.stderr
    assert record.io["sequential_write"][:2] == (100, 409_600)
    assert (record.io["sync"].calls, record.io["random_read"].calls) == (3, pytest.approx(40, abs=2))
    assert (folder / "kept").stat().st_size
    assert (record.io_source, record.waits["sequential_write"].sleeps) == ("ebpf", 100)
    assert 0 < record.waits["sequential_write"].seconds < record.io["sequential_write"].seconds


def test_only_buffered_writes_that_reach_the_disk_count(folder):
    require_ebpf()
    code = """import os
for name, size in ("synced", 2), ("left", 4), ("deleted", 8):
    fd = os.open(name, os.O_WRONLY | os.O_CREAT)
    os.write(fd, bytes(size << 20))
    if name == "synced": os.fsync(fd)
    os.close(fd)
os.unlink("deleted")
for _ in range(500): os.path.exists("absent")"""
    io = run(folder, *python(code))[1].io
    # Another process's sync could write out the file before it is deleted.
    assert io["sync"].bytes == 2 * MIB and 3.9 * MIB < io["writeback"].bytes <= 12 * MIB
    assert io["metadata"].calls > 500


@pytest.mark.parametrize("collector", ["ebpf", "sample"])
def test_a_crowded_cpu_is_not_blamed_on_the_disk(folder, collector):
    if collector == "ebpf":
        require_ebpf()
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    code = """import os, time
fd = os.open("data", os.O_WRONLY | os.O_CREAT)
while time.process_time() < 0.3: os.pwrite(fd, bytes(1 << 16), 0)"""
    with subprocess.Popen([*pinned, "sh", "-c", "while :; do :; done"]) as spinner:
        try:
            record = run(folder, "--collector", collector, "--", *pinned, *python(code)[1:])[1]
        finally:
            spinner.kill()
    queued = record.waits.pop("run_queue").seconds
    assert queued > 0.15 and sum(wait.seconds for wait in record.waits.values()) < queued / 2


def test_without_root(folder):
    nobody = as_user(folder)
    (folder / "in").write_bytes(os.urandom(8 * MIB))
    done, record = run(folder, "--input", "in", "--", "sh", "-c", "gzip in; true", prefix=nobody)
    assert "/proc and rusage" in done.stderr
    assert (record.io_source, record.input_bytes, record.succeeded) == ("sample", 8 * MIB, True)
    assert (record.read_bytes, record.written_bytes, record.disk_bytes) == pytest.approx([8 * MIB] * 3, rel=0.05)
    assert record.cpu_percent > 0


def commits_for(seconds):
    opening = "import os, time\nf, began = os.open('log', os.O_WRONLY | os.O_CREAT), time.monotonic()"
    return f"{opening}\nwhile time.monotonic() < began + {seconds}: os.write(f, b'x'); os.fsync(f)"


def test_a_task_whose_waits_no_sample_caught_gets_no_profile(folder, monkeypatch):
    read, notes, samples = ProcFiles.read, [], itertools.count()

    def unlucky_read(files, name):
        """The first sample finds the task waiting to begin. The others find it running, until it has ended."""
        text = read(files, name)
        is_missed = name == "syscall" and next(samples) and text not in (None, b"", b"-1 0x0 0x0\n")
        return b"running\n" if is_missed else text

    monkeypatch.setattr(ProcFiles, "read", unlucky_read)
    with stages.own_disk(folder) as disk:
        # This disk's syncs wait for a second file system, so their sleeps are a large share on any machine.
        code = f"import os; os.chdir('{disk}')\n{commits_for(0.5)}"
        record = run_task(python(code)[1:], "commit", notes, collector="sample")
    assert (record.succeeded, record.io, record.waits, record.io_source) == (True, None, None, None)
    assert "no sample caught any of the task's many brief waits" in notes[0]
    assert any("in waits too brief for any sample" in note for note in notes)


def test_factors_differ_and_writers_are_kept_apart_without_root(folder):
    """Node b is node a with a disk that is 200 times as slow."""
    (folder / "nodes").mkdir()
    for name, slowness in (("a", 1), ("b", 200)):
        profile = json.loads((ROOT / "samples/node-example.json").read_text()) | {"name": name}
        profile["capacity"]["cpus"] = 64
        for key, score in profile["scores"].items():
            if key.startswith(("read_", "write_")):
                score["value"] /= slowness
        profile["scores"]["fsync_seconds"]["value"] *= slowness
        (folder / "nodes" / f"{name}.json").write_text(json.dumps(profile))
    tasks = {
        "compute": "sum(range(20_000_000))",
        # On a fast disk only one sample in seven finds it asleep, so it must last for over a hundred.
        "commit": commits_for(3),
    }
    for task, code in tasks.items():
        record = [*IOPROFILE, "run", "--history", "h", "--task", task, "--node", "a", *python(code)]
        subprocess.run([*as_user(folder), *record], check=True, capture_output=True)
    assert {run.io_source for run in parse_own((folder / "h").read_text(), "h").records} == {"sample"}
    inputs = ["--history", folder / "h"]
    factors = {row["task"]: row["factor"] for row in report("nodes", folder / "nodes", "--node", "b", *inputs)["rows"]}
    assert factors["compute"] < 1.5 and factors["commit"] > 2, factors
    placed = {}
    for task in tasks:
        (folder / "jobs.csv").write_text("id,task\n" + "".join(f"{number},{task}\n" for number in range(12)))
        done = ioprofile("pack", folder / "jobs.csv", "--nodes", folder / "nodes/b.json", *inputs, "--format", "json")
        placed[task] = len(json.loads(done.stdout)["rows"])
    assert placed["compute"] == 12 and placed["commit"] <= 2


def test_strace_times_are_not_stored(folder):
    require_program("strace")
    done, record = run(folder, "--collector", "strace", "--format", "table", "--", "cat", "/etc/passwd")
    assert (record.runtime_s, record.cpu_percent, record.io, record.succeeded) == (None, None, None, True)
    assert "/etc/passwd" in done.stderr


def test_a_terminated_run_is_recorded(folder):
    command = [*IOPROFILE, "run", "--history", "h", "--task", "t", "--", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert (process.returncode, only_record(folder).succeeded) == (128 + signal.SIGTERM, False)


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--history table.csv --task t", 1),
        ("--history absent/h --task t", 1),
        ("--history . --task t", 1),
        ("--history h --task t --input absent", 1),
        ("--history h --task t -o h", 2),
        ("--history h --task t -k table.csv", 1),
        ("--history h", 2),
        ("--task t", 2),
    ],
)
def test_refused_before_the_command_runs(folder, flags, status):
    (folder / "table.csv").write_text("task,runtime_s\n")
    done = ioprofile("run", *flags.split(), "--", "touch", "ran", cwd=folder)
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)
    assert os.listdir(folder) == ["table.csv"]
    assert (folder / "table.csv").read_text() == "task,runtime_s\n"
