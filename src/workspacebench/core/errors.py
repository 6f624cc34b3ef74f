"""The errors that a user can cause, each with the exit code that the command line gives it."""

import difflib
from collections.abc import Iterable


class BenchError(Exception):
    """A failure with a one-line message that is fit to show without a traceback."""

    exit_code = 2


class InputError(BenchError):
    """Bad usage or a bad file."""


class JudgeSetupError(BenchError):
    """The judge cannot be reached, or refuses the key or the model."""

    exit_code = 3


class StoppedEarly(BenchError):
    """The work so far is saved, and the same command resumes it."""

    exit_code = 4


def unknown(what: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest ones."""
    names = list(valid)
    near = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.5)
    hint = f"did you mean {', '.join(near)}?" if near else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {name!r}; {hint}")
