"""Finds a parametrized test again inside a simulation.

Its name will not do. Folders and sets have another order there, so `case1` may be another case.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Mapping, Sequence

import pytest

_DEPTH = 4


def fingerprint(item: pytest.Item) -> str:
    """VALUES.MARKS, as digests. It is empty for a test that has no parameters."""
    if not (spec := getattr(item, "callspec", None)):
        return ""
    texts = _describe(spec.params, _DEPTH), " ".join(mark.name for mark in spec.marks)
    return ".".join(hashlib.sha256(ascii(it).encode()).hexdigest()[:8] for it in texts)


def find(items: Sequence[pytest.Item], suffix: str, wanted: str) -> pytest.Item | None:
    """The one with the `wanted` fingerprint whose name ends so, or failing that, either."""
    namesakes = [it for it in items if it.name[it.name.find("[") :] == suffix]
    equal = (it for it in [*namesakes, *items] if fingerprint(it) == wanted)
    # Values such as the time differ on each collection. With other marks, a skip could hide a case.
    alike = (it for it in namesakes if fingerprint(it).endswith(wanted[wanted.index(".") :]))
    return next(equal, None) or next(alike, None)


def _describe(value: object, depth: int) -> str:
    """As `repr`, but with no addresses, and no order that hashes decide."""
    if depth and isinstance(value, (Mapping, set, frozenset)):
        parts = value.items() if isinstance(value, Mapping) else value
        return str(sorted(_describe(it, depth) for it in parts))
    if depth and isinstance(value, (list, tuple)):
        return str([_describe(it, depth - 1) for it in value])
    text = type(value).__qualname__
    with contextlib.suppress(Exception):
        text = repr(value)
    text, addresses = re.subn(r" at 0x[0-9a-f]+", "", text)
    if depth and addresses:
        text += _describe(getattr(value, "__dict__", None), depth - 1)
    return text
