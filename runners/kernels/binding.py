"""A backend's function with its arguments, ready to call."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any


def bound_call(
    function: Any, by_position: Sequence[Any], named: Mapping[str, Any]
) -> Callable[[], Any]:
    """A native function first takes its tensors' addresses, and a peer's picks its spelling."""
    if not hasattr(function, "bind"):
        return partial(function, *by_position, **named)
    call: Callable[[], Any] = function.bind(*by_position, **named)
    return call
