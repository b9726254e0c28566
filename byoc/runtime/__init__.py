"""Compiled programs and their profiles."""

from byoc.runtime.profile import HOST, STALL, LayerProfile, Profile, TargetInfo
from byoc.runtime.program import Program, Stage
from byoc.runtime.timing import Timing
from byoc.runtime.verification import Deviation, MismatchError, Verification, differences
