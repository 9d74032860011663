"""Runs pytest's tests inside verbsim's simulated clusters.

PYTEST_DONT_REWRITE: inside a simulation it is imported before pytest starts.
"""

from .cluster import Cluster, Command, CommandError
from .outside import FindingWarning

__all__ = ["Cluster", "Command", "CommandError", "FindingWarning"]
