"""sim/words.h takes the place of some of Verilator's helpers, so its results are checked against Python's."""

import itertools
import operator
import random
from pathlib import Path

from byoc import rtl
from tests.hw.npu.unit import signed

DESIGNS = Path(__file__).parent / "designs"
PORTS = ("first_i", "left_i", "right_i", "whole_o", "ragged_o", "narrow_o", "short_o", "words_o", "bytes_o")
JOINED = ("joined_o", "ragged_above_o", "ragged_below_o")


def ones_around(word, first, bits):
    return ~((~word & 0xFFFFFFFF) << first) % 2**bits


def test_slices_concatenations_and_signed_products_have_their_values():
    buses = dict.fromkeys((*PORTS, *JOINED), rtl.Pin())
    # Without the flag, Verilator would write operations of this size out word by word.
    design = rtl.Design("slices.sv", root=DESIGNS, buses=buses, flags=["--expand-limit", "2"])
    rng = random.Random(0)
    with design.build().simulate() as device:
        for first in range(89):
            left, right = (rng.randrange(-(2**31), 2**31) for _ in range(2))
            device.first_i.set(first)
            device.left_i.set(left % 2**32)
            device.right_i.set(right % 2**32)
            device.step()
            whole, ragged = ones_around(left * right, first, 256), ones_around(left, first, 120)
            words = (whole >> first) % 2**128
            assert device.whole_o.get() == whole
            assert device.ragged_o.get() == ragged
            assert device.short_o.get() == ones_around(left, first % 4 * 32, 96)
            assert device.words_o.get() == words
            assert device.bytes_o.get() == words % 2**120
            assert device.joined_o.get() == whole << 128 | words
            assert device.ragged_above_o.get() == ragged << 256 | whole
            assert device.ragged_below_o.get() == whole << 120 | ragged
            assert device.narrow_o.get() == signed(left, 10) * signed(right, 10) % 2**20


def test_signed_comparisons_have_their_values():
    buses = dict.fromkeys(("left_i", "right_i", "orders_o"), rtl.Pin())
    numbers = [0, 1, 255, 256, 511, 512, 2**31 - 1, 2**31, 2**32 - 256, 2**32 - 1]
    with rtl.Design("comparisons.sv", root=DESIGNS, buses=buses).build().simulate() as device:
        for left, right in itertools.product(numbers, repeat=2):
            device.left_i.set(left)
            device.right_i.set(right)
            device.step()
            orders = [
                order(signed(left, bits), signed(right, bits))
                for bits in (1, 9, 32)
                for order in (operator.lt, operator.le, operator.gt, operator.ge)
            ]
            assert device.orders_o.get() == sum(holds << place for place, holds in enumerate(orders))
