"""An agent that can be switched off and on in milliseconds, where a real start takes over a second.

A machine's speed drifts by far more from one second to the next than the agent costs, so only short
turns can show that cost. Run as a script, this is the ordinary agent, except that it lets go of its
hooks on SIGUSR2. `Switch` then attaches the same programs, and takes them off again.
"""

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

COMMAND = [sys.executable, __file__]
# The agent is on in one turn of three, so its periods are tripled. It then does as much work in each
# second that it is on as an ordinary agent does.
SLOWED = 3
_RAW_TRACEPOINT_PROGRAM = 17
_RETURN_ZERO = bytes.fromhex("b700000000000000 9500000000000000")


def bpf_descriptors(pid: int) -> dict[int, dict[str, str]]:
    """What the kernel says of each descriptor that a process holds."""
    described = {}
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            described[int(info.name)] = dict(re.findall(r"^(\w+):\s+(\w+)$", info.read_text(), re.MULTILINE))
    return described


def _hooks_of(pid: int) -> dict[int, dict[str, str]]:
    """The descriptors that tie a program to a tracepoint."""
    return {fd: info for fd, info in bpf_descriptors(pid).items() if info.get("link_type") == "raw_tracepoint"}


class Switch:
    """Takes over the hooks of an agent that is tracing. The hooks for the ends of page faults stay on."""

    def __init__(self, agent: psutil.Process) -> None:
        hooks = list(_hooks_of(agent.pid).values())
        if not any(hook["tp_name"] == "sys_enter" for hook in hooks):
            sys.exit("on this kernel the agent hooks calls through perf, which is too slow to switch: use --restarts")
        self.agent = agent
        self._libbpf = libbpf = ctypes.CDLL("libbpf.so.1")
        # A program of the agent's knows its tracepoint, so it is attached without a name.
        self.own = [(None, _checked(libbpf.bpf_prog_get_fd_by_id(int(hook["prog_id"])))) for hook in hooks]
        nothing = _checked(libbpf.bpf_prog_load(_RAW_TRACEPOINT_PROGRAM, None, b"GPL", _RETURN_ZERO, 2, None))
        # These do no work, and so show what the kernel charges any tracer for the same hooks.
        self.empty = [(hook["tp_name"].encode(), nothing) for hook in hooks]
        agent.send_signal(signal.SIGUSR2)
        while _hooks_of(agent.pid):
            time.sleep(0.01)

    @contextlib.contextmanager
    def attached(self, hooks: Sequence[tuple[bytes | None, int]]) -> Iterator[None]:
        with contextlib.ExitStack() as links:
            for name, program in hooks:
                links.callback(os.close, _checked(self._libbpf.bpf_raw_tracepoint_open(name, program)))
            yield


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def _let_go(*_: object) -> None:
    # libbpf closes these numbers when the agent ends, so they must stay in use.
    with open(os.devnull) as nothing:
        for fd in _hooks_of(os.getpid()):
            os.dup2(nothing.fileno(), fd)


if __name__ == "__main__":
    from ioprofile.agent import loop
    from ioprofile.cli.main import main
    from ioprofile.collectors.ebpf import collector

    loop._TICK_SECONDS *= SLOWED
    collector._DRAIN_SECONDS *= SLOWED
    signal.signal(signal.SIGUSR2, _let_go)
    sys.exit(main())
