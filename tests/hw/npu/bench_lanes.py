"""npu_loop, npu_sequencer, npu_gather, npu_macs, npu_requantizer and npu_compute, all with four lanes."""

import itertools
import random

import numpy as np
from unit import Delay, Unit, chance, pack, signed, test, unpack

from byoc.accelerators.npu.isa import Compute, Formula, Header, Mode, Scale
from byoc.accelerators.npu.operations import scale
from byoc.ops.quantized import ROUNDINGS

LANES = 4


@test
async def loop_counts_down_and_starts_over(dut):
    unit = await Unit.reset(dut)
    for count, stride in itertools.product([1, 3, 8, 9, 17], [1, 3, 8]):
        await unit.tick(count=count, stride=stride, start=1)
        for left in [*range(count, 0, -stride)] * 2:
            await unit.tick(start=0, advance=0)
            assert (unit.left, unit.last) == (left, left <= stride)
            await unit.tick(advance=1)


@test
async def sequencer_walks_its_loops_without_a_gap(dut):
    unit = await Unit.reset(dut)
    steps = "first_row first_column row_step column_step kernel_row_step kernel_column_step"
    for mode in [Mode.DOT, Mode.LANEWISE] * 5:
        c = Compute(mode=mode, banded=mode is Mode.LANEWISE, weights=5, destination=100, output_pitch=70)
        c.weighted = c.biased = c.scaled = True
        c.channels, c.output_step, c.output_row_bytes = random.randint(1, 9), 10, 99
        c.rows, c.columns, c.kernel_columns = random.choices([1, 2, 3], k=3)
        c.kernel_rows, c.run_bytes = random.randint(1, 5), random.randint(1, 20) if mode is Mode.DOT else 1
        for name in steps.split():
            setattr(c, name, random.randint(-50, 50))
        taps = [
            range(0, c.kernel_rows, 3 if c.banded else 1),
            range(c.kernel_columns),
            range(0, c.run_bytes, 8),
        ]
        taps = list(itertools.product(*taps))
        await unit.tick(command=c, start=1)
        for group, channel in enumerate(range(0, c.channels, LANES)):
            header = c.weights + group * (2 + len(taps))
            await unit.tick(start=0)
            for row in range(2):
                await unit.tick()
                step = unpack("step_t", unit.step)
                assert (step.biases, step.scales, step.multiply) == (1 - row, row, 0)
                assert unit.weight_row == header + row
            for y, x, (tap, (ky, kx, byte)) in itertools.product(
                range(c.rows), range(c.columns), enumerate(taps)
            ):
                await unit.tick()
                step, window = unpack("step_t", unit.step), unpack("window_t", unit.window)
                column = c.first_column + x * c.column_step + kx * c.kernel_column_step
                assert signed(window.row, 24) == c.first_row + y * c.row_step + ky * c.kernel_row_step
                assert signed(window.column, 24) == column + (byte if mode is Mode.DOT else channel)
                assert (step.first, step.last, unit.weight_row) == (
                    tap == 0,
                    tap == len(taps) - 1,
                    header + 2 + tap,
                )
                assert step.destination == 100 + 70 * y + 10 * x + channel
                assert step.written == min(LANES, c.channels - channel)
        assert unit.ended


@test
async def gather_takes_off_the_zero_point_and_pads_with_zeros(dut):
    unit, memory = await Unit.reset(dut), random.randbytes(4096)
    for mode in Mode.DOT, Mode.LANEWISE:
        command = Compute(
            mode=mode, banded=mode is Mode.LANEWISE, zero_point=random.randrange(256), source=200
        )
        command.input_bytes, command.input_row_bytes, command.kernel_row_step = 160, 11, 40
        buffer = np.frombuffer(memory, np.uint8)[200:360].reshape(4, 40)[:, :11]
        padded = np.pad(buffer - np.uint8(command.zero_point), 20)
        await unit.set(command=command)
        read, expected = Delay(4), Delay(5, None)
        for turn in range(105):
            y, x, operands = random.randint(-3, 4), random.randint(-9, 12), np.zeros((LANES, 8), np.uint8)
            rows, length = (1, random.randint(1, 8)) if mode is Mode.DOT else (random.randint(1, 3), LANES)
            patch = padded[20 + y :][:rows, 20 + x :][:, :length]
            if mode is Mode.DOT:
                operands[:, :length] = patch
            else:
                operands[:, :rows] = patch.T
            window = {"row": 40 * y, "column": x, "length": length, "shared": mode is Mode.DOT}
            words = read(b"".join(memory[address:][:16] for address in read_addresses(unit)))
            await unit.tick(
                window=pack("window_t", **window, rows=(2**rows - 1) * (turn < 100)), read_data=words
            )
            if right := expected(operands.tobytes()):
                assert unit.low_bytes("operands", 8 * LANES) == right


def read_addresses(unit):
    port = unit.dut.read_addresses_o.value
    return [int(port[20 * row + 19 : 20 * row]) if unit.read >> row & 1 else 0 for row in range(3)]


@test
async def macs_sum_from_a_bias_and_resume_from_partial_sums(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(1)

    async def pulse(*names):
        await unit.tick(**dict.fromkeys(names, 1))
        await unit.set(**dict.fromkeys(names, 0))

    sums = rng.integers(-(2**31), 2**31, (16, LANES)).astype(np.int32)
    for resume, index in itertools.product([False, True], range(16)):
        operand_zero, weight_zero = random.choices([0, 255, random.randrange(256)], k=2)
        await unit.set(command=Compute(resume=resume), read_index=index, write_index=index)
        await unit.set(operand_limit=255 - operand_zero, weight_limit=255 - weight_zero)
        await unit.set(
            weights=rng.bytes(32) if resume else sums[index].view(np.uint8).reshape(-1, 4).T.tobytes()
        )
        await pulse("take_biases", "read_partial")
        for step in range(2):
            operands, weights = (
                rng.integers(0, 256, (LANES, 8)) - each for each in (operand_zero, weight_zero)
            )
            sums[index] += (operands * weights).sum(axis=1, dtype=np.int32)
            await unit.set(operands=operands.astype(np.uint8).tobytes(), restart=step == 0)
            await unit.set(weights=weights.astype(np.uint8).tobytes())
            for stage in "multiply", "reduce", "prepare", "accumulate":
                await pulse(stage)
        await pulse("write_partial")
        assert unit.low_bytes("sums", 4 * LANES) == sums[index].tobytes()


def random_scaling():
    """A sum, a multiplier and a shift: extremes, ties, and results that fit a byte."""
    bits = random.randrange(32)
    value = random.choice([-(2**31), 2**31 - 1, *[random.randrange(-(2**bits), 2**bits)] * 6])
    multiplier = random.choice([0, 2**31 - 1, 2**30, 2**30, random.getrandbits(31), random.getrandbits(31)])
    shift = random.randint(-31, 30) if chance(0.2) else random.randint(1, 8) - bits
    if chance(0.3) and shift < 0:
        value = signed((2 * random.randint(-50, 50) + 1 << -shift) + random.randint(-1, 1))
    return value, multiplier, shift


@test
async def requantizer_rounds_and_clamps_as_tflite_does(dut):
    for rounding in "once", "twice":
        command = Compute(
            scaled=True, scale=scale(0, 0, rounding), minimum=-120, maximum=125, output_zero_point=125
        )
        unit, expected, sums = await Unit.reset(dut, command=command), Delay(5, None), 0
        for turn in range(300):
            cases = [random_scaling() for _ in range(LANES)]
            headers = np.array([int(Header(0, shift, multiplier)) for _, multiplier, shift in cases], "<u8")
            await unit.tick(take_headers=1, headers=headers.tobytes(), valid=turn > 0, sums=sums)
            sums = np.array([case[0] for case in cases], "<i4").tobytes()
            exact = [ROUNDINGS[rounding](np.int64(value), *factor) for value, *factor in cases]
            if right := expected(bytes((np.clip(exact, -120, 125) + 125).tolist())):
                assert unit.low_bytes("results", LANES) == right


async def run_compute(unit, command, scratchpad, weights=b""):
    """Returns the bytes that a command writes, and a 1 or a 0 for whether the MACs worked in each cycle."""
    for address in range(0, len(weights), 16):
        await unit.tick(load_valid=1, load_address=address, load_beat=weights[address : address + 16])
    await unit.tick(load_valid=0, command=command, start=1)
    read, results, busy, done = Delay(4), bytearray(command.output_row_bytes), "", 0
    for _ in range(70):
        await unit.tick(start=0, read_data=read(scratchpad[read_addresses(unit)[0] :][:16]))
        if unit.result_write and (length := unit.result_length):
            results[unit.result_address : unit.result_address + length] = unit.low_bytes("result", length)
        busy, done = busy + str(unit.multiplying), done + unit.done
    assert (done, unit.fault) == (1, 0)
    return results, busy.strip("0")


ONE_ROW = {"rows": 1, "kernel_rows": 1, "kernel_columns": 1, "input_bytes": 80, "input_row_bytes": 80}
SIGNED_BYTES = {"input_limit": 127, "weight_limit": 127, "minimum": -128, "maximum": 127}


@test
async def compute_multiplies_matrices_at_one_step_a_cycle(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(2)
    data, weights = rng.integers(-128, 128, (5, 16), np.int8), rng.integers(-128, 128, (8, 16), np.int8)
    rows = b""
    for group in weights.reshape(2, LANES, 2, 8):
        rows += int(Header(50, -9, 2**30)).to_bytes(8, "little") * LANES + group.swapaxes(0, 1).tobytes()
    command = Compute(
        channels=7, columns=5, run_bytes=16, weighted=True, scaled=True, **ONE_ROW, **SIGNED_BYTES
    )
    command.column_step, command.output_step, command.output_row_bytes = 16, 7, 35
    results, busy = await run_compute(unit, command, data.tobytes(), rows)
    sums = data @ weights[:7].astype(int).T + 50
    assert results == np.clip(ROUNDINGS["twice"](sums, 2**30, -9), -128, 127).astype(np.int8).tobytes()
    assert busy == "1" * 10 + "000" + "1" * 10


@test
async def compute_takes_wide_weights_a_byte_at_a_time(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(4)
    data = rng.integers(-128, 128, (3, 16), np.int8)
    for length in 1, 2, 3:
        weights = rng.integers(0, 256**length, (LANES, 16))
        rows = b"".join(
            (weights >> 8 * place).astype(np.uint8).reshape(LANES, 2, 8).swapaxes(0, 1).tobytes()
            for place in reversed(range(length))
        )
        command = Compute(
            channels=LANES, columns=3, run_bytes=16, weighted=True, wide=True, **ONE_ROW, **SIGNED_BYTES
        )
        command.kernel_rows, command.kernel_row_step, command.weight_limit = length, 16, 255
        command.column_step, command.output_step, command.output_row_bytes = 16, LANES, 3 * LANES
        sums = (data @ weights.T).astype(np.int32)
        # The left shift drops the sum's high bits, so that each of its bytes is seen in turn.
        for left_shift in 0, 8, 16, 24:
            command.scale = Scale(1, left_shift, right_shift=24)
            results, busy = await run_compute(unit, command, data.tobytes(), rows)
            rounded = (sums << left_shift).astype(np.int64) + 2**23 >> 24
            assert results == rounded.clip(-128, 127).astype(np.int8).tobytes()
            assert busy == "1" * 6 * length


@test
async def compute_gives_each_formula_of_a_pair(dut):
    unit = await Unit.reset(dut)
    a, b = operands = np.random.default_rng(3).integers(-3, 3, (2, 5 * LANES), endpoint=True)
    command = Compute(mode=Mode.PAIR, channels=LANES, columns=5, run_bytes=1, **ONE_ROW, **SIGNED_BYTES)
    command.column_step = command.second_step = command.output_step = LANES
    command.second = command.output_row_bytes = len(a)
    command.scale, command.first_scale, command.second_scale = (
        scale(2**30, each, "once") for each in (1, 2, 1)
    )
    for command.formula, expected in {
        Formula.MAX: np.maximum(a, b).clip(min=0),
        Formula.MIN: np.minimum(a, b).clip(max=0),
        Formula.ADD: 2 * a + b,
        Formula.SUBTRACT: 2 * a - b,
        Formula.SQUARED_DIFFERENCE: (2 * a - b) ** 2,
        Formula.MULTIPLY: a * b,
        Formula.PRELU: np.where(a < 0, 2 * a * b, a),
    }.items():
        results, _ = await run_compute(unit, command, operands.astype(np.int8).tobytes())
        assert results == expected.astype(np.int8).tobytes(), command.formula
