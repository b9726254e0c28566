"""Test a target against the interpreter, on graphs made from its own patterns."""

from byoc.explore.check.cases import Case
from byoc.explore.check.search import CheckFailure, CheckReport, check, replay_case

__all__ = ["Case", "CheckFailure", "CheckReport", "check", "replay_case"]
