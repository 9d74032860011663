"""What the marker says."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The marker's arguments."""

    hosts: int | Sequence[str] = 2
    seeds: int | Sequence[int] = 3
    faults: str | Sequence[str] = ()
    options: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("hosts", "options"):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} takes a list, not a string")
        taken = {"--seed", "--seeds", "--shard", "--out", "--hosts", "--json", "--html", "--"}
        taken |= {"--clock", "--fault", "--help", "-h"}
        for option in self.options:
            if option.partition("=")[0] in taken:
                raise ValueError(f"options cannot have {option}, which the marker decides")
        self.seed_list()
        for fault in self.fault_list():
            if _is_timed_before_the_test(fault):
                raise ValueError(f"{fault}: the test starts at 1s, so give it a later `at`")

    def add(self, **arguments: Any) -> Settings:
        """Faults and options accumulate. Hosts and seeds are replaced."""
        more = Settings(**arguments)
        faults, options = [*self.fault_list(), *more.fault_list()], [*self.options, *more.options]
        return dataclasses.replace(self, **{**arguments, "faults": faults, "options": options})

    def fault_list(self) -> Sequence[str]:
        return [self.faults] if isinstance(self.faults, str) else self.faults

    def host_names(self) -> list[str]:
        if isinstance(self.hosts, int):
            return [f"host{number}" for number in range(1, self.hosts + 1)]
        return list(self.hosts)

    def seed_list(self) -> Sequence[int]:
        seeds = range(1, self.seeds + 1) if isinstance(self.seeds, int) else self.seeds
        if not isinstance(seeds, (range, list, tuple)):
            raise TypeError("seeds takes a count, a range or a list")
        if not seeds:
            raise ValueError("seeds has no seed")
        return seeds

    def exec_options(self) -> list[str]:
        hosts = str(self.hosts) if isinstance(self.hosts, int) else ",".join(self.hosts)
        return [f"--hosts={hosts}", *(f"--fault={it}" for it in self.fault_list()), *self.options]


def _is_timed_before_the_test(fault: str) -> bool:
    if start := re.search(r"""\bat=["']?(\d+(?:\.\d+)?)(ns|us|µs|ms|s|(?=\.\.))""", fault):
        return float(start[1]) * _SECONDS[start[2] or "s"] < 1
    return not re.search(r"\b(at|after[.\w]*)=", fault) and bool(re.search(r"\bfor=", fault))


def parse_seeds(text: str) -> range:
    """Reads N or A..B, as `verbsim sweep --seeds` does."""
    first, dots, last = text.rpartition("..")
    seeds = range(int(first) if dots else 1, int(last) + 1)
    if not seeds or seeds[0] < 0:
        raise ValueError(text)
    return seeds
