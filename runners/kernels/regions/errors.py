"""What is said about a function that cannot run as a region."""

ELSEWHERE = "torch and torch-compile run any function"


class RegionError(Exception):
    """A function that cannot be imported or run."""


def summary(error: BaseException) -> str:
    """The kind of `error` and its first line: PyTorch's own messages can run to pages."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
