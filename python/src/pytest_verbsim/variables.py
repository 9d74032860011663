"""The variables that a test's run starts with.

Any variable moves Python's heap, and so the order of sets. So a run gets those that pytest was
started with, as its replay will, and none that pytest, its plugins or other tests have set since.
"""

from __future__ import annotations

import os
from pathlib import Path

import pytest

FOR_WORKER = "verbsim_variables"
_KEPT = pytest.StashKey[dict[bytes, bytes]]()
# These may be set before this plugin is loaded.
_OF_PYTEST = (b"PYTEST_VERSION", b"COV_CORE_")


def of(config: pytest.Config) -> dict[bytes, bytes]:
    """The first call decides, so make it early."""
    if _KEPT not in config.stash:
        found = {name: it for name, it in os.environb.items() if not name.startswith(_OF_PYTEST)}
        # Python sets it for itself in the C locale.
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            found.pop(b"LC_CTYPE", None)
        config.stash[_KEPT] = {**found, b"PWD": os.fsencode(config.invocation_params.dir)}
    given: dict[bytes, bytes] | None = getattr(config, "workerinput", {}).get(FOR_WORKER)
    return given or config.stash[_KEPT]
