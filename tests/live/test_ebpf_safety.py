"""Losses are counted, and however the profiler ends, it leaves nothing behind but a capture that opens."""

import re
import signal
import subprocess

import pytest

from support.common import ioprofile, report, require_program
from support.ebpf import PUT, profile, watching, writes
from support.framed import plain_bytes
from support.live import descriptor_facts, go, python_target, wait_until


def test_calls_that_do_not_fit_the_map_are_counted(tmp_path, monkeypatch):
    before = "fds = [os.open(f'file{number}', os.O_WRONLY | os.O_CREAT) for number in range(503)]"
    after = "for fd in fds * 3: os.write(fd, b'x')\nos._exit(0)"
    monkeypatch.setenv("IOPROFILE_EBPF_ROWS", "31")
    live = profile(tmp_path, before, after)
    counted, lost = sum(writes(live, tmp_path).values()), live["coverage"]["events_lost"]
    assert counted > 0 and lost > 0
    assert counted + lost == pytest.approx(503 * 3 + 1, abs=1)  # the read of standard input may be lost too
    assert str(lost) in ioprofile(tmp_path / "kept").stderr.replace(",", "")


def loaded_by(pid):
    """Its programs and maps, as bpftool names them."""
    return set(re.findall(r"^(prog|map)_id:\s*(\d+)", "".join(descriptor_facts(pid)), re.MULTILINE))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
def test_nothing_stays_loaded_and_the_capture_opens(ending, tmp_path):
    bpftool, kept = require_program("bpftool"), tmp_path / "kept"

    def is_loaded(kind, number):
        return subprocess.run([bpftool, kind, "show", "id", number], capture_output=True).returncode == 0

    with (
        python_target(tmp_path, PUT, "put('drained', 179); input(); put('unharmed', 181)") as target,
        watching("-p", target.pid, "-k", kept) as profiler,
    ):
        ours = loaded_by(profiler.pid)
        assert {kind for kind, _ in ours} == {"prog", "map"}
        assert all(is_loaded(*each) for each in ours)
        go(target)
        wait_until(lambda: b"drained" in plain_bytes(kept) and writes(report(kept), tmp_path) == {"drained": 179})
        profiler.send_signal(ending)
        profiler.communicate(timeout=60)
        wait_until(lambda: not any(is_loaded(*each) for each in ours))
        go(target)
        assert target.wait(60) == 0
    saved = report(kept)
    assert writes(saved, tmp_path) == {"drained": 179}
    assert saved["coverage"]["partial"] == (ending == signal.SIGKILL)
    assert (tmp_path / "unharmed").stat().st_size == 181
