"""sim/words.h takes the place of some of Verilator's helpers, so its results are checked against Python's."""

import random
from pathlib import Path

from byoc import rtl

DESIGNS = Path(__file__).parent / "designs"
PORTS = ("first_i", "left_i", "right_i", "whole_o", "ragged_o", "narrow_o")


def ones_around(word, first, bits):
    return ~((~word & 0xFFFFFFFF) << first) % 2**bits


def test_slices_and_signed_products_have_their_values():
    design = rtl.Design("slices.sv", root=DESIGNS, buses=dict.fromkeys(PORTS, rtl.Pin()))
    rng = random.Random(0)
    with design.build().simulate() as device:
        for first in range(89):
            left, right = (rng.randrange(-(2**31), 2**31) for _ in range(2))
            device.first_i.set(first)
            device.left_i.set(left % 2**32)
            device.right_i.set(right % 2**32)
            device.step()
            assert device.whole_o.get() == ones_around(left * right, first, 256)
            assert device.ragged_o.get() == ones_around(left, first, 120)
            assert device.narrow_o.get() == ((left + 512) % 1024 - 512) * ((right + 512) % 1024 - 512) % 2**20
