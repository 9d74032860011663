"""The pytest that runs one test inside a simulation, and prints how it ended."""

from __future__ import annotations

import base64
import ctypes
import dataclasses
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence

import pytest

from . import parameters

# The test starts 1 s into the run, by `time.time`, since the time that Python takes to start
# depends on its caches.
_START = 1_800_000_001
_TIMER_ABSTIME = 1
_PREFIX = "verbsim-result: "

SEED = pytest.StashKey[int]()


@dataclasses.dataclass
class Result:
    """How the test ended: "passed", "failed", "skipped", "xfailed" or "unrun"."""

    outcome: str = "unrun"
    reason: str = "the test did not run"
    properties: list[tuple[str, object]] = dataclasses.field(default_factory=list)

    @classmethod
    def take_from(cls, output: str) -> tuple[Result | None, str]:
        """Gives the result in a run's output, if the test got that far, and the rest."""
        before, found, rest = output.rpartition(f"\n{_PREFIX}")
        if not found:
            return None, output
        line, _, after = rest.partition("\n")
        return cls(**json.loads(line)), before + after


class _Watcher:
    def __init__(self, seed: int, suffix: str, fingerprint: str) -> None:
        self.seed, self.suffix, self.fingerprint = seed, suffix, fingerprint
        self.result = Result()
        self.reports: list[pytest.TestReport] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[SEED] = self.seed

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.fingerprint and items:
            found = parameters.find(items, self.suffix, self.fingerprint)
            items[:] = [found] if found else []
            if not found:
                self.result.reason += ": inside the cluster it is collected with other parameters"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        # `time.sleep` takes a length and rounds it, so it would wake some nanoseconds off.
        until = (ctypes.c_long * 2)(_START, 0)
        ctypes.CDLL(None).clock_nanosleep(time.CLOCK_REALTIME, _TIMER_ABSTIME, until, None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        is_whole = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if is_whole and len(session.items) == 1 and self.reports:
            self.result = Result(*self._ending(), self.reports[-1].user_properties)

    def _ending(self) -> tuple[str, str]:
        for report in self.reports:
            # Whether it passed is known only outside, after all the seeds and their findings.
            if report.failed and not report.longreprtext.startswith("[XPASS(strict)]"):
                crash = getattr(report.longrepr, "reprcrash", None)
                return "failed", crash.message if crash else f"its {report.when} failed"
        # Those of subtests are of another type.
        for report in (it for it in self.reports if type(it) is pytest.TestReport and it.skipped):
            if hasattr(report, "wasxfail"):
                return "xfailed", report.wasxfail.removeprefix("reason: ")
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            return "skipped", reason.removeprefix("Skipped: ")
        if any(report.when == "call" for report in self.reports):
            return "passed", ""
        return Result.outcome, Result.reason


def scratch_folder(here: str, words: Sequence[str]) -> str:
    """Where a run's temporary files go. A replay must find the same path, and nothing in it."""
    digest = hashlib.sha256(json.dumps([os.getuid(), os.path.realpath(here), *words]).encode())
    name = base64.b32encode(digest.digest()[:10]).decode().lower()
    return os.path.join(tempfile.gettempdir(), f"verbsim-{name}")


def main(words: Sequence[str]) -> int:
    """Takes SEED or SEED:FINGERPRINT, the test, and then pytest's other arguments."""
    scratch = scratch_folder(".", words)
    shutil.rmtree(scratch, ignore_errors=True)
    os.mkdir(scratch, 0o700)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    # The arguments have what counts of these, and of `addopts`.
    os.environ.pop("PYTEST_ADDOPTS", None)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    own = ["-oaddopts=", f"-ocache_dir={scratch}/cache", f"--basetemp={scratch}/pytest"]
    quiet = ["-qq", "-rN", "--capture=no", "--color=no", "--tb=short"]
    (seed, _, fingerprint), test = words[0].partition(":"), words[1]
    function = test.partition("[")[0] if fingerprint else test
    watcher = _Watcher(int(seed), test.removeprefix(function), fingerprint)
    try:
        pytest.main([function, *words[2:], *own, *quiet], plugins=[watcher])
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    print(f"\n{_PREFIX}{json.dumps(vars(watcher.result), default=str, skipkeys=True)}", flush=True)
    return int(watcher.result.outcome in ("failed", "unrun"))
