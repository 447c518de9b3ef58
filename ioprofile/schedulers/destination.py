"""Which cluster the environment points at, found without reaching it."""

import os
import re
from contextlib import suppress

_AWS_CHOICES = ("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION")
_CURRENT_CONTEXT = re.compile(r"""(?:^|[{,]\s*|^\s+(?="))"?current-context"?\s*:[ \t]*["']?([^"'\r\n]*)""", re.M)


def in_full(to: str, chosen: str) -> str:
    """`chosen` is what the user's flags say. Two destinations that are equal in full are one cluster."""
    if to == "slurm":
        configuration = os.path.realpath(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
        return f"{chosen} conf={os.environ.get('SLURM_CONF_SERVER', '')}{configuration}".lstrip()
    if to == "kubernetes":
        paths = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        paths = [os.path.realpath(os.path.expanduser(path)) for path in paths if path]
        if "context=" not in chosen:
            chosen += f" context={_current_context(paths)}"
        return f"{chosen} kubeconfig={os.pathsep.join(paths)}".lstrip()
    return " ".join([chosen, *(f"{name}={os.environ[name]}" for name in _AWS_CHOICES if os.environ.get(name))]).lstrip()


def _current_context(paths: list[str]) -> str:
    """Of every file that sets one, since clients differ on which of them wins."""
    names = []
    for path in filter(os.path.isfile, paths):
        # A file that cannot be read is reported when the cluster is reached. A dry run needs none.
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as stream:
            names += [name.strip() for name in _CURRENT_CONTEXT.findall(stream.read())]
    return ",".join(filter(None, names))
