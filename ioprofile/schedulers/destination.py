"""Which cluster the flags and the environment point at, found without reaching it."""

import os
import re
from contextlib import suppress

_CURRENT_CONTEXT = re.compile(r"""(?:^|[{,]\s*|^\s+(?="))"?current-context"?\s*:[ \t]*["']?([^"'\r\n]*)""", re.M)


def destination(to: str, namespace: str | None = None, context: str | None = None, cluster: str | None = None) -> str:
    """Two equal destinations are one cluster."""
    parts: dict[str, str | None]
    if to == "slurm":  # not the partition: a rerun that corrects it must still skip what was sent
        configuration = os.path.realpath(os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
        parts = {
            "clusters": _first_set("SBATCH_CLUSTERS", "SLURM_CLUSTERS"),
            "server": _first_set("SLURM_CONF_SERVER"),
            "conf": configuration,
        }
    elif to == "kubernetes":
        paths = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        paths = [os.path.realpath(os.path.expanduser(path)) for path in paths if path]
        context = context or _current_context(paths)
        parts = {"namespace": namespace, "context": context, "kubeconfig": os.pathsep.join(paths)}
    else:
        parts = {
            "cluster": cluster or "default",
            "profile": _first_set("AWS_DEFAULT_PROFILE", "AWS_PROFILE"),
            "region": aws_region(),
            "endpoint": _first_set("AWS_ENDPOINT_URL_ECS", "AWS_ENDPOINT_URL"),
        }
    return " ".join(f"{name}={value}" for name, value in parts.items() if value)


def aws_region() -> str | None:
    """As the AWS command line chooses it. boto3 alone would ignore AWS_REGION."""
    return _first_set("AWS_REGION", "AWS_DEFAULT_REGION")


def _first_set(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _current_context(paths: list[str]) -> str:
    """Of every file that sets one, since clients differ on which of them wins."""
    names = []
    for path in filter(os.path.isfile, paths):
        # A file that cannot be read is reported when the cluster is reached. A dry run needs none.
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as stream:
            names += [name.strip() for name in _CURRENT_CONTEXT.findall(stream.read())]
    return ",".join(filter(None, names))
