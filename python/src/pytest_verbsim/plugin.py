"""The marker, the fixture and the options."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from . import variables
from .cluster import Cluster
from .inside import SEED
from .outside import IS_UNRUN, run_test
from .settings import Settings, parse_seeds


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("verbsim")
    group.addoption(
        "--verbsim-seeds",
        type=parse_seeds,
        metavar="N|A..B",
        help="run marked tests under the seeds 1 to N, or A to B, in place of their own",
    )
    group.addoption(
        "--verbsim-pages",
        metavar="DIR",
        help="where the pages of failed runs go (default: in pytest's cache)",
    )


@pytest.hookimpl(tryfirst=True, hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    variables.of(early_config)
    yield


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """xdist calls it for each worker."""
    node.workerinput[variables.FOR_WORKER] = variables.of(node.config)


def pytest_configure(config: pytest.Config) -> None:
    variables.of(config)
    config.addinivalue_line(
        "markers",
        "verbsim(hosts=2, seeds=3, faults=(), options=()): run the test, with its fixtures, "
        "inside a simulated cluster, once for each seed",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Empties a marked test's phases, which then pass through every plugin's hooks as usual."""
    if SEED not in item.config.stash and item.get_closest_marker("verbsim"):

        def simulate() -> None:
            try:
                settings = _settings(item)
            except (TypeError, ValueError):
                item.stash[IS_UNRUN] = True
                raise
            run_test(item, settings)

        vars(item).update(setup=lambda: None, runtest=simulate, teardown=lambda: None)


@pytest.hookimpl(tryfirst=True, hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if item.stash.get(IS_UNRUN, False) and hasattr(report, "wasxfail"):
        report.outcome = "failed"
        del report.wasxfail


@pytest.fixture
def cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """Starts commands on the simulated hosts, and injects faults."""
    if SEED not in request.config.stash:
        pytest.fail("the cluster fixture needs @pytest.mark.verbsim on its test", pytrace=False)
    hosts = Cluster(_settings(request.node).host_names(), request.config.stash[SEED])
    yield hosts
    hosts.close()


def _settings(item: pytest.Item) -> Settings:
    """A test's own marker adds to those of its class and its module."""
    marks = list(item.iter_markers("verbsim"))[::-1]
    if any(mark.args for mark in marks):
        raise TypeError("the verbsim marker takes only keyword arguments")
    return functools.reduce(lambda settings, mark: settings.add(**mark.kwargs), marks, Settings())
