"""What the marker says."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence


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
        for option in self.options:
            if option.partition("=")[0] in taken:
                raise ValueError(f"options cannot have {option}, which the marker decides")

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
        faults = [self.faults] if isinstance(self.faults, str) else self.faults
        return [f"--hosts={hosts}", *(f"--fault={fault}" for fault in faults), *self.options]


def parse_seeds(text: str) -> range:
    """Reads N or A..B, as `verbsim sweep --seeds` does."""
    first, dots, last = text.rpartition("..")
    seeds = range(int(first) if dots else 1, int(last) + 1)
    if not seeds or seeds[0] < 0:
        raise ValueError(text)
    return seeds
