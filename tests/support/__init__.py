"""Helpers that all tests share."""

from tests.support.compare import assert_same, placement, run_like_interpreter
from tests.support.networks import Network, random_array, random_inputs

__all__ = ["Network", "assert_same", "placement", "random_array", "random_inputs", "run_like_interpreter"]
