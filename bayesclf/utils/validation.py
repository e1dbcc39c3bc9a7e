"""Validation of scalar parameters, and conversion of `random_state` to a seed."""

import math
import numbers
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np

from .formatting import format_values


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Raise `ValueError` unless the parameter `name` equals one of `choices`, and has the same type."""
    options, value = list(choices), value.item() if isinstance(value, np.generic) else value
    if not any(type(value) is type(option) and value == option for option in options):
        raise ValueError(f"{name}={value!r} is not supported. Use one of {format_values(options, 10)}.")


def check_in_range(name: str, value: object, low: float, high: float, *, closed: bool = False) -> None:
    """Raise `ValueError` unless the parameter `name` is a number in `(low, high)`, or `[low, high]` if `closed`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    number = float(value) if is_number else math.nan  # type: ignore[arg-type]
    if not (low <= number <= high if closed else low < number < high):
        valid_range = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name}={value!r} is out of range. Use a number {valid_range}.")


def check_integer(name: str, value: object, minimum: int) -> None:
    """Raise `ValueError` unless the parameter `name` is an integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name}={value!r} is out of range. Use an integer of at least {minimum}.")


def resolve_seed(random_state: Any) -> int:
    """Return an integer seed, which can be reported and reused, from None, an integer or a NumPy generator."""
    if random_state is None:
        return secrets.randbits(32)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4))
    check_integer("random_state", random_state, 0)
    return int(random_state)
