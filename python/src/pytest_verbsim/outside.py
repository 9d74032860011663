"""Runs a test under `verbsim exec`, once for each seed, and gives pytest the verdict."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

from . import arguments, parameters, variables
from .binary import verbsim
from .inside import Result, scratch_folder
from .settings import Settings

# A failure that is not the test's own, so no `xfail` covers it.
IS_UNRUN = pytest.StashKey[bool]()


class FindingWarning(UserWarning):
    """A warning of verbsim's checker, in a test that passed."""


@dataclasses.dataclass
class _Run:
    """What came of one seed. `report` is empty if verbsim could not make the run."""

    report: dict[str, Any]
    result: Result | None
    output: str

    def complaints(self) -> list[str]:
        found = self.report.get("failures", [self.output.strip() or "verbsim was killed"])
        if self.result is None:
            return found or ["the test's process ended before the test did"]
        if self.result.outcome in ("failed", "unrun"):
            # That the test's own process failed adds nothing.
            return [*(it for it in found if not it.startswith("workload ")), self.result.reason]
        return list(found)

    def is_unrun(self) -> bool:
        return not self.report or (self.result is not None and self.result.outcome == "unrun")

    def warnings(self) -> set[tuple[str, str]]:
        """Each with its rule."""
        found = self.report.get("findings", [])
        return {(it["rule"], it["message"]) for it in found if it["severity"] == "warning"}


def run_test(item: pytest.Item, settings: Settings) -> None:
    """Ends as the first seed that fails does. Failing that, one that skips makes it a skip."""
    __tracebackhide__ = True
    config, unfinished, warnings = item.config, None, {}
    fingerprint = parameters.fingerprint(item)
    for seed in config.getoption("verbsim_seeds") or settings.seed_list():
        inner, page = [f"{seed}:{fingerprint}".rstrip(":"), *arguments.of(item)], _page(item, seed)
        options = [f"--seed={seed}", *settings.exec_options()]
        run = _simulate(config, [*options, f"--html={page}"], inner)
        if run.report.get("no_stacks_because") and run.report["replayable"]:
            # verbsim will not repeat a run that writes files, but a test may be repeated.
            again = _simulate(config, [*options, f"--html={page}", "--stacks"], inner)
            run = again if again.report.get("trace_hash") == run.report["trace_hash"] else run
        for name, value in run.result.properties if run.result else []:
            if (name, value) not in item.user_properties:
                item.user_properties.append((name, value))
        if run.complaints():
            item.stash[IS_UNRUN] = run.is_unrun()
            pytest.fail(_account(run, seed, page, _replay(config, options, inner)), pytrace=False)
        warnings[seed] = run.warnings()
        page.unlink(missing_ok=True)
        item.add_report_section("call", f"output of seed {seed}", run.output.strip(".\n"))
        if run.result and run.result.outcome != "passed":
            unfinished = run.result
    if not unfinished:
        _warn(item, warnings)
    if unfinished and unfinished.outcome == "xfailed":
        pytest.xfail(unfinished.reason)
    if unfinished:
        # The last argument has it reported at the test, as a mark's skip is.
        raise pytest.skip.Exception(unfinished.reason, _use_item_location=True)


def _warn(item: pytest.Item, by_seed: dict[int, set[tuple[str, str]]]) -> None:
    """Gives each rule's first warning. A fault has fired if it did under any seed."""
    first: dict[str, str] = {}
    for seed, warnings in by_seed.items():
        for rule, message in sorted(warnings):
            if rule != "fault_never_fired":
                first.setdefault(rule, f"seed {seed}: {rule}: {message}")
            elif all((rule, message) in others for others in by_seed.values()):
                first[message] = f"{rule}: {message}"
    for text in first.values():
        item.warn(FindingWarning(text))


def _command(options: list[str], inner: list[str]) -> list[str]:
    # Were bytecode written, a replay would find files that its run did not.
    python = [sys.executable, "-B", "-u", "-m", "pytest_verbsim"]
    return [verbsim(), "exec", *options, "--", *python, *inner]


def _simulate(config: pytest.Config, options: list[str], inner: list[str]) -> _Run:
    here = str(config.invocation_params.dir)
    try:
        done = subprocess.run(
            _command(["--json", *options], inner),
            cwd=here,
            env=variables.of(config),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    finally:
        shutil.rmtree(scratch_folder(here, inner), ignore_errors=True)
    report = json.loads(done.stdout) if done.stdout.endswith(b"}\n") else {}
    result, output = Result.take_from(done.stderr.decode(errors="replace"))
    return _Run(report, result, output)


def _page(item: pytest.Item, seed: int) -> Path:
    config = item.config
    if given := config.getoption("verbsim_pages"):
        folder = config.invocation_params.dir / str(given)
        folder.mkdir(parents=True, exist_ok=True)
    elif cache := getattr(config, "cache", None):
        folder = Path(cache.mkdir("verbsim"))
    else:
        folder = Path(tempfile.mkdtemp(prefix="verbsim-"))
        config.add_cleanup(lambda: None if any(folder.iterdir()) else folder.rmdir())
    name = re.sub(r"[^\w.-]+", "_", item.name, flags=re.ASCII)[:80]
    digest = hashlib.sha256(item.nodeid.encode(errors="replace")).hexdigest()[:8]
    return folder / f"{name}-{digest}-seed-{seed}.html"


def _replay(config: pytest.Config, options: list[str], inner: list[str]) -> str:
    folder = shlex.quote(str(config.invocation_params.dir))
    return f"cd {folder} && {shlex.join(_command(options, inner))}"


def _account(run: _Run, seed: int, page: Path, replay: str) -> str:
    heading = f"seed {seed}: " + "\n".join(run.complaints())
    if not run.report:
        return heading
    # Its own line lacks the folder, and verbsim may not be on the PATH.
    output = run.output.rpartition("  replay       ")[0] or run.output
    shown = f"  page         {page}\n" if page.exists() else ""
    return f"{heading}\n\n{output.strip()}\n{shown}  replay       {replay}"
