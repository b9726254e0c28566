"""Compiled programs and their profiles."""

from byoc.runtime.profile import HOST, LayerProfile, Profile
from byoc.runtime.program import Program, Stage
from byoc.runtime.timing import Timing
from byoc.runtime.verification import Deviation, MismatchError, Verification, differences

__all__ = [
    "HOST",
    "Deviation",
    "LayerProfile",
    "MismatchError",
    "Profile",
    "Program",
    "Stage",
    "Timing",
    "Verification",
    "differences",
]
