"""How one NPU's memory is shared out. The Verilog takes these sizes as parameters."""

from dataclasses import dataclass
from functools import cache, cached_property

from byoc.accelerators.npu.isa import BANKS, BEAT_BYTES, MACS_PER_LANE, TABLE_BYTES

FIFO_BYTES = 3200
"""Covers the command, burst and write-data FIFOs."""
LANE_REGISTER_BYTES = 32
"""Covers what a lane keeps from step to step: its sum, bias, scale, factor, first term and softmax total."""
LEAST_WEIGHT_ROWS = 12


@dataclass(frozen=True)
class Config:
    lanes: int
    sram_bytes: int
    bytes_per_cycle: float = 12
    latency: int = 500
    write_latency: int = 250
    """These three describe system memory. They guide the schedule, and never change a result."""

    @cached_property
    def most_splits(self) -> int:
        """The lanes can form up to 2**this teams, which each take 8 bytes of one word."""
        return (self.word_bytes // MACS_PER_LANE).bit_length() - 1

    @cached_property
    def _shared_bytes(self) -> int:
        """What the FIFOs and the lanes' tables and registers leave."""
        return self.sram_bytes - FIFO_BYTES - self.lanes * (TABLE_BYTES + LANE_REGISTER_BYTES)

    @cached_property
    def row_bytes(self) -> int:
        """Of the weight memory."""
        return self.lanes * MACS_PER_LANE

    @cached_property
    def word_bytes(self) -> int:
        """Of the scratchpad."""
        return max(self.lanes, BEAT_BYTES)

    @cached_property
    def weight_rows(self) -> int:
        return max(self._shared_bytes // 3 // self.row_bytes, LEAST_WEIGHT_ROWS)

    @cached_property
    def partials(self) -> int:
        """32-bit sums per lane, in at most an eighth of that."""
        return min(64, 1 << (self._shared_bytes // 8 // (4 * self.lanes)).bit_length() - 1)

    @cached_property
    def scratchpad_bytes(self) -> int:
        rest = self._shared_bytes - self.weight_rows * self.row_bytes - 4 * self.lanes * self.partials
        return rest - rest % (BANKS * self.word_bytes)

    @property
    def parameters(self) -> dict[str, int]:
        return {
            "LANES": self.lanes,
            "SCRATCHPAD_BYTES": self.scratchpad_bytes,
            "WEIGHT_ROWS": self.weight_rows,
            "PARTIALS": self.partials,
        }

    def pitch(self, row_bytes: int, dilations: frozenset[int]) -> int | None:
        """The least distance between rows that keeps three rows, at each dilation, in different banks."""
        slack = _slack(row_bytes % (BANKS * self.word_bytes), dilations, self.word_bytes)
        return None if slack is None else row_bytes + slack


@cache
def _slack(row_bytes: int, dilations: frozenset[int], word: int) -> int | None:
    # A read may straddle two words, so neighbouring rows lie two or three words apart, up or down.
    def apart(distance: int) -> bool:
        return 2 * word <= min(distance % (BANKS * word), -distance % (BANKS * word)) <= 3 * word

    fitting = (
        extra for extra in range(BANKS * word) if all(apart((row_bytes + extra) * d) for d in dilations)
    )
    return next(fitting, None)
