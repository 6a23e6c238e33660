"""The range check that settings and flags share."""

import math

from splatwise.core.errors import InputError


def check_range(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Refuse a number, or one in a tuple, that is out of range or NaN. Anything else passes."""
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not low <= number <= high:
            allowed = f"{low} or more" if high == math.inf else f"from {low} to {high:,}"
            raise InputError(f"{name} must be {allowed}, not {number}")
