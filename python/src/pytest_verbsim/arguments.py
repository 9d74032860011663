"""The arguments of the pytest that runs one test inside a simulation.

A run follows from its command. So these leave out all that only selects, spreads or reports tests,
and a seed is the same run however the test was reached.
"""

from __future__ import annotations

import argparse
import os
import shlex

import pytest

_FLAGS = """
    -d -l -q -s -v -x --cache-clear --cov-append --cov-branch --exitfirst --failed-first --ff
    --forked --last-failed --lf --new-first --nf --no-cov --no-header --no-summary --pdb --pyargs
    --quiet --self-contained-html --showlocals --stepwise --stepwise-skip --sw --sw-skip --trace
    --verbose
"""
_WITH_A_VALUE = """
    -c -k -m -n -r --basetemp --capture --color --config-file --cov-config --cov-fail-under
    --cov-report --deselect --dist --durations --html --ignore --ignore-glob --junit-xml --junitxml
    --last-failed-no-failures --lfnf --log-file --max-worker-restart --maxfail --maxprocesses
    --numprocesses --report-log --reruns --rootdir --tb --timeout --tx --verbsim-pages
    --verbsim-seeds
"""


def of(item: pytest.Item) -> list[str]:
    """Paths are relative to the folder that pytest was started in."""
    config = item.config
    here = config.invocation_params.dir
    given = [
        *config.getini("addopts"),
        *shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        *map(str, config.invocation_params.args),
    ]
    places = [f"--rootdir={os.path.relpath(config.rootpath, here)}"]
    if config.inipath:
        places += ["-c", os.path.relpath(config.inipath, here)]
    # Its node id may have been changed, as xdist does for a group.
    chain = item.listchain()
    module = max(index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    test = [os.path.relpath(item.path, here), *(node.name for node in chain[module + 1 :])]
    return ["::".join(test), *places, *_kept(given, config.getoption("file_or_dir") or [])]


def _kept(given: list[str], paths: list[str]) -> list[str]:
    dropped = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    dropped.add_argument(*_FLAGS.split(), action="count")
    dropped.add_argument(*_WITH_A_VALUE.split())
    dropped.add_argument("--cov", nargs="?")
    kept = [word for word in dropped.parse_known_args(given)[1] if word != "--"][::-1]
    # From the end, since an option's value may be the same word.
    for path in paths:
        if path in kept:
            kept.remove(path)
    return kept[::-1]
