"""Who may trace whom, and what to do about a refusal."""

import os
import signal

from ioprofile.errors import CaptureError
from ioprofile.system.process import Process, has_capability, proc_text, status_of
from ioprofile.system.raw_call import prctl

_PR_SET_PDEATHSIG = 1
_PR_SET_PTRACER = 0x59616D61
_CAP_SYS_PTRACE = 19


def end_with_parent(parent: int) -> None:
    """Make a newly forked child end when its parent does.

    The signal is SIGTERM rather than SIGKILL, so that a tracer can still deliver a signal that it
    is holding for its tracee.
    """
    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        os._exit(1)


def allow_tracing_by(ancestor: int) -> None:
    """Lets that process and its descendants trace us under Yama. Fails harmlessly without Yama."""
    prctl(_PR_SET_PTRACER, ancestor)


def refuse_if_traced(target: Process) -> None:
    tracer = next(filter(None, target.tracers().values()), 0)
    if tracer:
        name = status_of(tracer).get("Name", "unknown")
        raise CaptureError(f"process {target.pid} is already traced by {name!r} (PID {tracer})", "detach that first")


def refusal(target: Process) -> CaptureError:
    """Return the error that explains why the kernel did not let us attach."""
    is_capable = has_capability(_CAP_SYS_PTRACE)
    is_ours = set(status_of(target.pid).get("Uid", "").split()[:3]) == {str(os.getuid())}
    yama_scope = int(proc_text("sys/kernel/yama/ptrace_scope") or 0)
    cause, remedy = explain_refusal(yama_scope, is_root=os.geteuid() == 0, is_capable=is_capable, is_ours=is_ours)
    return CaptureError(f"no permission to trace process {target.pid}, because {cause}", remedy)


def explain_refusal(yama_scope: int, *, is_root: bool, is_capable: bool, is_ours: bool) -> tuple[str, str]:
    """Return the likeliest cause and its remedy."""
    if yama_scope >= 3:
        return "Yama forbids all tracing (kernel.yama.ptrace_scope=3)", "lower that in sysctl.conf and reboot"
    if is_capable:
        return "a security policy forbids ptrace", "allow it in seccomp, SELinux or AppArmor, or run on the host"
    if is_root:
        return "CAP_SYS_PTRACE is missing", "start the container with --cap-add SYS_PTRACE, or run on the host"
    if not is_ours:
        return "it belongs to another user", "run ioprofile with sudo"
    if yama_scope:
        return f"Yama restricts tracing (scope {yama_scope})", "use sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`"
    return "it is protected against tracing", "run ioprofile with sudo (in a container, add --cap-add SYS_PTRACE)"
