"""Finds the `verbsim` command."""

from __future__ import annotations

import functools
import os
import shutil
from importlib import metadata


@functools.cache
def verbsim() -> str:
    """The one that was installed with this package, even if that is not on the PATH."""
    try:
        files = metadata.files("verbsim") or []
    except metadata.PackageNotFoundError:
        files = []
    own = (os.path.abspath(file.locate()) for file in files if file.name == "verbsim")
    found = next(filter(os.path.isfile, own), None) or shutil.which("verbsim")
    if found is None:
        raise FileNotFoundError("the verbsim command is not installed")
    return found
