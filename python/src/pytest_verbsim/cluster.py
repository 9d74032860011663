"""What a test does to its simulated cluster. All times are simulated."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Union

from .binary import verbsim

Words = Union[str, Sequence[Union[str, "os.PathLike[str]"]]]

# Computing takes no time, so in this long a command gets as far as it can without waiting.
_SETTLING = 0.001
# How long a command has to heed SIGTERM.
_GRACE = 10.0


class CommandError(AssertionError):
    """A command crashed, failed or took too long."""


class Command:
    """A command that was started on a host. Leaving its `with` block stops it."""

    def __init__(self, host: str, words: Words, env: Mapping[str, str], check: bool) -> None:
        argv = shlex.split(words) if isinstance(words, str) else [os.fspath(it) for it in words]
        # Else it would pass for a command that ran and failed.
        if not argv or not shutil.which(argv[0], path=env.get("PATH")):
            raise FileNotFoundError(f"there is no program to run in `{shlex.join(argv)}`")
        self._title = f"`{shlex.join(argv)}` on {host}"
        self._is_unjudged = check
        self._passing = {0}
        self._final_output: str | None = None
        # A pipe would block a command that prints much while nobody reads.
        self._file = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            [verbsim(), "on", host, "--", *argv],
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=self._file,
            stderr=subprocess.STDOUT,
        )
        time.sleep(_SETTLING)

    @property
    def output(self) -> str:
        """Its standard output and error so far."""
        if self._final_output is not None:
            return self._final_output
        fd = self._file.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    @property
    def returncode(self) -> int | None:
        """Its exit status, the negative of the signal that ended it, or None while it runs."""
        return self._process.poll()

    def wait(self, timeout: float | None = None) -> int:
        """Waits for its end, and gives its `returncode`."""
        __tracebackhide__ = True
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._error(f"still runs after {timeout} s") from None
        if self._is_unjudged and status not in self._passing:
            self._is_unjudged = False
            if status < 0:
                raise self._error(f"was killed by signal {-status} ({signal.strsignal(-status)})")
            raise self._error(f"exited with status {status}")
        return status

    def terminate(self) -> None:
        """Sends it SIGTERM. Only an end by that signal is excused."""
        self._send(signal.SIGTERM)

    def kill(self) -> None:
        """Sends it SIGKILL. Only an end by that signal is excused."""
        self._send(signal.SIGKILL)

    def stop(self) -> int:
        """Terminates it, kills it if it must, and waits for it."""
        __tracebackhide__ = True
        self.terminate()
        try:
            self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            self.kill()
        return self.wait()

    def __enter__(self) -> Command:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        __tracebackhide__ = True
        self.stop()

    def _send(self, number: signal.Signals) -> None:
        # One that is about to crash must get the chance.
        if self.returncode is None:
            time.sleep(_SETTLING)
        if self.returncode is None:
            self._passing |= {-number, 128 + number}
            self._process.send_signal(number)

    def _error(self, what: str) -> CommandError:
        last_lines = self.output.splitlines()[-20:]
        return CommandError("\n  ".join([f"{self._title} {what}", *last_lines]))

    def _close(self) -> None:
        self._final_output = self.output
        self._file.close()


class Cluster:
    """The hosts of one run. The test itself is on the first."""

    def __init__(self, hosts: Sequence[str], seed: int) -> None:
        self.hosts = tuple(hosts)
        self.seed = seed
        self._commands: list[Command] = []

    def start(
        self, host: str, command: Words, *, env: Mapping[str, str] | None = None, check: bool = True
    ) -> Command:
        """Starts a command, and lets it run until it first waits. No shell runs it.

        With `check`, the test fails if the command does, whether or not it waits for it.
        """
        if host not in self.hosts:
            raise ValueError(f"there is no host {host!r}, only {', '.join(self.hosts)}")
        self._commands.append(Command(host, command, env or {}, check))
        return self._commands[-1]

    def run(
        self,
        host: str,
        command: Words,
        *,
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float | None = None,
    ) -> Command:
        """Starts a command, and waits for it."""
        __tracebackhide__ = True
        started = self.start(host, command, env=env, check=check)
        started.wait(timeout)
        return started

    def fault(self, fault: str) -> None:
        """Injects a fault now, such as "link_down host=host2 for=50ms"."""
        __tracebackhide__ = True
        argv = [verbsim(), "fault", "--", fault]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise ValueError(f"{fault}: {done.stderr.strip()}")

    def close(self) -> None:
        """Stops what still runs, the latest first, and raises for all that failed."""
        __tracebackhide__ = True
        errors = []
        while self._commands:
            command = self._commands.pop()
            try:
                command.stop()
            except CommandError as error:
                errors.append(str(error))
            command._close()
        if errors:
            raise CommandError("\n".join(errors))
