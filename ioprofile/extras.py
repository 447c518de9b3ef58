"""Libraries that a plain install leaves out."""

from importlib import import_module
from types import ModuleType

from ioprofile.errors import IoprofileError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which install command brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        state = "is not installed" if error.name in (package, module) else f"does not load ({error})"
        raise IoprofileError(f"{purpose} needs {package}, which {state}: pip install 'ioprofile[{extra}]'") from error
