"""npu_reciprocal and npu_softmax, with two slots. Python stands in for the units that they borrow."""

import random

import numpy as np
from unit import Delay, Unit, test, unpack

from byoc.accelerators.npu.isa import Compute, Mode
from byoc.ops import fixed_point
from byoc.ops.probability import exponential_table, quantized_softmax

SLOTS = 2


def words(unit, port):
    """A slot that has no row holds X, and counts as 0."""
    value = getattr(unit.dut, f"{port}_o").value.resolve("zeros")
    return np.frombuffer(value.to_bytes(byteorder="little"), "<i4").astype(np.int64)


def products(unit, shift=31):
    """What the requantizer makes of the values and factors on offer."""
    return fixed_point.rounding_shift(
        fixed_point.high_multiply(words(unit, "values"), words(unit, "factors")), shift - 31
    )


@test
async def reciprocal_adds_terms_and_inverts_their_totals(dut):
    unit = await Unit.reset(dut)
    for count in [1, 1, 2, 3, 20, 140]:
        terms = np.array([[random.randrange(2**19, 2**24) for _ in range(count)], [2**24 - 1] * count])
        terms[0, 0] = 2**19
        for slot, index in np.ndindex(terms.shape):
            await unit.tick(add=1, restart=index == 0, slot=1 << slot, term=terms[slot, index])
        await unit.tick(add=0, start=1)
        multiplied = Delay(4)
        while not unit.done:
            offer = products(unit).astype("<i4").tobytes() if unit.multiply else 0
            await unit.tick(start=0, products=multiplied(offer))
        totals = np.minimum(terms.sum(axis=1), 2**31 - 1)
        shifts = 31 - np.frexp(totals)[1].astype(np.int64)
        assert unit.shifts == shifts[0] | shifts[1] << 4
        expected = fixed_point.reciprocal_of_one_plus((totals << shifts + 1) - 2**31)
        assert np.minimum(2 * words(unit, "estimates"), 2**31 - 1).tolist() == expected.tolist()


@test
async def softmax_gives_tflites_bytes_for_any_count_of_rows_and_classes(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(0)
    for rows, classes, steepness in (1, 1, 0.1), (2, 2, 0.01), (3, 7, 0.03), (5, 12, 1.0):
        data, table = rng.integers(0, 256, (rows, classes), np.uint8), exponential_table(steepness)
        command = Compute(mode=Mode.SOFTMAX, channels=rows, run_bytes=classes)
        command.column_step = command.output_step = classes
        await unit.tick(command=command)
        await unit.tick(start=1)
        gathered, looked_up, multiplied, results = Delay(6), Delay(3), Delay(4), bytearray(data.size)
        while not unit.ended:
            window, offer, powers = unpack("window_t", unit.window), 0, 0
            operands = data.ravel()[window.column :][: window.length * window.rows].astype("<u8").tobytes()
            if unit.look_up:
                powers = table[list(unit.low_bytes("distances", SLOTS))].astype("<i4").tobytes()
            if unit.multiply:
                scaled, step = products(unit, unit.shift), unpack("step_t", unit.step)
                offer = scaled.astype("<i4").tobytes()
                for slot in range(step.written * step.last):
                    results[step.destination + slot] = min(scaled[slot], 255)
            await unit.tick(
                start=0, operands=gathered(operands), powers=looked_up(powers), products=multiplied(offer)
            )
        assert results == quantized_softmax.meaning(data, table).tobytes()
