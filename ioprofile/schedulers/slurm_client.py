"""Slurm's own programs, which know how to find the cluster and sign in."""

import re
import subprocess
from collections.abc import Sequence

from ioprofile.schedulers.base import SchedulerError


def call(words: Sequence[str], script: str = "") -> str:
    """Its standard output. There is no time-out here: Slurm's programs have their own."""
    try:
        # With close_fds off, the program shares the journal's lock, which is our only inheritable descriptor.
        done = subprocess.run(
            words, input=script, capture_output=True, encoding="utf-8", errors="replace", close_fds=False
        )
    except FileNotFoundError:
        raise SchedulerError(f"{words[0]} is not installed: run this on a login node of the Slurm cluster") from None
    if done.returncode:
        lines = [re.sub(rf"^{words[0]}: (error: |fatal: )?", "", line) for line in done.stderr.splitlines() if line]
        raise SchedulerError(f"{words[0]} failed: {'; '.join(lines[-3:]) or f'exit status {done.returncode}'}")
    return done.stdout
