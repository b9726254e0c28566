"""The two-port memories of a design from high-level synthesis."""

import numpy as np
import pytest

import byoc
from byoc import ops, rtl
from byoc.backend import Pattern, Reject, op, parameter, value
from byoc.explore.check import CheckFailure, check
from byoc.runtime import MismatchError


def fits(match):
    shapes = {match[name].shape for name in "ab"}
    if match.output.dtype != np.int32 or len(shapes) > 1 or np.prod(match.output.shape) > 250:
        return Reject("it takes two arrays of up to 250 int32, of one shape")
    return None


class Copier(rtl.RtlTarget):
    uses_stray: int = parameter(0, "whether a read past the end reaches a result")
    patterns = (Pattern("add", op(ops.add, value("a"), value("b")), check=fits),)

    def design(self):
        buses = {
            "A": rtl.Sram(),
            "B": rtl.Sram(),
            **dict.fromkeys(["ap_start", "ap_done", "count"], rtl.Pin()),
        }
        return rtl.Design("designs/hls.sv", buses=buses, tie={"uses_stray": self.uses_stray})

    def drive(self, device, match, a, b):
        device.A.map(a + b, name="the sums")
        result = device.B.allocate(a.shape, np.int32)
        device.count.set(a.size)
        device.ap_start.pulse()
        device.ap_done.wait()
        return result.array


def verify(target, size):
    builder = ops.Builder()
    x = builder.input("x", (size,), np.int32)
    program = byoc.compile(builder.build(ops.add(x, x)), [target])
    outputs = program.verify(np.arange(size, dtype=np.int32)).outputs
    return outputs[0], program.profile


@pytest.mark.parametrize("size", [9, 100])
def test_both_ports_move_a_word_a_cycle_and_a_dropped_read_is_no_fault(size):
    result, profile = verify(Copier(), size)
    assert result.tolist() == list(range(0, 2 * size, 2))
    assert profile.cycles == -(-size // 2) + 3


def test_a_mismatch_mentions_the_read_past_the_end():
    message = (
        r"first is \[8\].*A_address1 read word 9, .* past the end of the sums \(36 bytes\), and got noise"
    )
    with pytest.raises(MismatchError, match=message):
        verify(Copier(uses_stray=1), 9)
    with pytest.raises(CheckFailure, match=r"past the end of the sums .* and got noise"):
        check(Copier(uses_stray=1), cases=20)
