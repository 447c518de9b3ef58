"""Failures that the user can act on. Each message is one line: the cause, then the remedy."""


class IoprofileError(Exception):
    """The base of every error that ioprofile raises on purpose."""

    exit_code = 1


class UsageError(IoprofileError):
    """The arguments contradict each other or are out of range."""

    exit_code = 2


class InputError(IoprofileError):
    """A file is missing, damaged, too large or of the wrong kind."""


class CannotAnswerError(IoprofileError):
    """The capture does not hold what the question needs."""


class CaptureError(IoprofileError):
    """A live capture could not start or go on."""


def cause_of(error: IoprofileError) -> str:
    """The message without its remedy, for where we have found another way."""
    return str(error).partition(": ")[0]
