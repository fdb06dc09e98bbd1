"""A backend's function with its arguments, ready to call."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any


def bound_call(
    function: Any, by_position: Sequence[Any], named: Mapping[str, Any]
) -> Callable[[], Any]:
    """A native function is not callable itself: it first takes its tensors' addresses."""
    if callable(function):
        return partial(function, *by_position, **named)
    call: Callable[[], Any] = function.bind(*by_position, **named)
    return call
