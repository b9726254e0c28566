"""Cycles as time, at a clock that the user chooses. byoc does not know what the design would reach."""

from byoc.errors import InputError

DEFAULT_CLOCK_MHZ = 100.0


def check_clock(clock_mhz: float | None) -> None:
    if clock_mhz is not None and not 0.001 <= clock_mhz <= 100_000:
        raise InputError(f"the clock is in MHz, from 0.001 to 100000, not {clock_mhz:g}")


def milliseconds(cycles: float, clock_mhz: float) -> float:
    return cycles / clock_mhz / 1000
