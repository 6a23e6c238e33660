"""The order in which people expect names."""

import re


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts numbers by their value, so that `a (3)` comes before `a (29)`.

    Names that differ only in their leading zeros keep the order of their text.
    """
    parts = re.split(r"([0-9]{1,100})", name)  # text and numbers by turns, text first
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
