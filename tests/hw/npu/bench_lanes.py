"""npu_loop, npu_sequencer, npu_gather, npu_macs, npu_requantizer and npu_compute, all with four lanes."""

import itertools
import random
from collections import deque

import numpy as np
from unit import Unit, chance, pack, signed, test, unpack

from byoc.accelerators.npu.isa import Compute, Mode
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
            if group:
                await unit.tick()
            for row in range(2):
                await unit.tick(start=0)
                step = unpack("step_t", unit.step)
                assert (step.biases, step.scales, step.multiply, unit.weight_row) == (
                    1 - row,
                    row,
                    0,
                    header + row,
                )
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
async def gather_makes_bytes_unsigned_and_pads_them(dut):
    unit, memory = await Unit.reset(dut), random.randbytes(4096)
    for mode, is_signed in itertools.product([Mode.DOT, Mode.LANEWISE], [False, True]):
        command = Compute(mode=mode, signed_input=is_signed, padding=random.randrange(256), source=200)
        command.input_bytes, command.input_row_bytes, command.kernel_row_step = 160, 11, 40
        buffer = np.frombuffer(memory, np.int8 if is_signed else np.uint8)[200:360].reshape(4, 40)[:, :11]
        padded = np.pad(buffer.astype(int) + 128 * is_signed, 20, constant_values=command.padding)
        await unit.set(command=command)
        reads, expected = deque([0] * 5), deque([None] * 5)
        for turn in range(105):
            y, x, operands = random.randint(-3, 4), random.randint(-9, 12), np.zeros((LANES, 8), np.uint8)
            rows, length = (1, random.randint(1, 8)) if mode is Mode.DOT else (random.randint(1, 3), LANES)
            patch = padded[20 + y :][:rows, 20 + x :][:, :length]
            if mode is Mode.DOT:
                operands[:, :length], operands[:, length:] = patch, command.padding
            else:
                operands[:, :rows] = patch.T
            expected.append(operands.tobytes())
            window = pack("window_t", row=40 * y, column=x, length=length, rows=(2**rows - 1) * (turn < 100))
            await unit.tick(window=window, read_data=reads.popleft())
            reads.append(b"".join(memory[address:][:16] for address in read_addresses(unit)))
            if right := expected.popleft():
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
        zero_point = random.choice([0, 255, random.randrange(256)])
        await unit.set(
            command=Compute(weight_zero_point=zero_point, resume=resume), read_index=index, write_index=index
        )
        await unit.set(weights=rng.bytes(32) if resume else sums[index].astype("<i8").tobytes())
        await pulse("take_biases", "read_partial")
        for step in range(2):
            weights, operands = rng.integers(0, 256, (2, LANES, 8), np.uint8)
            sums[index] += (operands * (weights.astype(np.int32) - zero_point)).sum(axis=1, dtype=np.int32)
            await unit.set(weights=weights.tobytes(), operands=operands.tobytes(), restart=step == 0)
            for stage in "multiply", "reduce", "prepare", "accumulate":
                await pulse(stage)
        await pulse("write_partial")
        assert unit.low_bytes("sums", 4 * LANES) == sums[index].tobytes()


def random_scaling():
    """A sum, a multiplier, a shift and a rounding: extremes, ties, and results that fit a byte."""
    bits = random.randrange(32)
    value = random.choice([-(2**31), 2**31 - 1, *[random.randrange(-(2**bits), 2**bits)] * 6])
    multiplier = random.choice([0, 2**31 - 1, 2**30, 2**30, random.getrandbits(31), random.getrandbits(31)])
    shift = random.randint(-31, 30) if chance(0.2) else random.randint(1, 8) - bits
    if chance(0.3) and shift < 0:
        value = signed((2 * random.randint(-50, 50) + 1 << -shift) + random.randint(-1, 1))
    return value, multiplier, shift, random.choice(["once", "twice"])


@test
async def requantizer_rounds_and_clamps_as_tflite_does(dut):
    unit = await Unit.reset(dut, command=Compute(minimum=-120, maximum=125, output_zero_point=125))
    expected, sums = deque([None] * 5), 0
    for turn in range(600):
        cases = [random_scaling() for _ in range(LANES)]
        scales = np.array([int(scale(*case[1:])) for case in cases], "<u8")
        await unit.tick(take_scales=1, scales=scales.tobytes(), valid=turn > 0, sums=sums)
        sums = np.array([case[0] for case in cases], "<i4").tobytes()
        exact = [ROUNDINGS[rounding](np.int64(value), *factor) for value, *factor, rounding in cases]
        expected.append(bytes((np.clip(exact, -120, 125) + 125).tolist()))
        if right := expected.popleft():
            assert unit.low_bytes("results", LANES) == right


@test
async def compute_multiplies_matrices_at_one_step_a_cycle(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(2)
    data, weights = rng.integers(0, 256, (5, 16), np.uint8), rng.integers(0, 256, (8, 16), np.uint8)
    rows = []
    for group in weights.reshape(2, LANES, 2, 8):
        rows += [row.to_bytes(8, "little") * LANES for row in (50, int(scale(2**30, -9, "twice")))]
        rows += [group[:, step].tobytes() for step in range(2)]
    command = Compute(channels=7, rows=1, columns=5, kernel_rows=1, kernel_columns=1, run_bytes=16)
    command.input_bytes = command.input_row_bytes = 80
    command.column_step, command.output_step, command.output_row_bytes = 16, 7, 35
    command.weight_zero_point, command.minimum, command.maximum = 130, -128, 127
    await unit.tick(command=command, start=1)
    reads, weight_rows, results, busy, done = deque([0] * 4), deque([0] * 2), bytearray(35), "", 0
    for _ in range(45):
        reads.append(data.tobytes()[read_addresses(unit)[0] :][:16])
        weight_rows.append(rows[unit.weight_row] if unit.read_weights else 0)
        await unit.tick(start=0, read_data=reads.popleft(), weights=weight_rows.popleft())
        if length := unit.result_length:
            results[unit.result_address : unit.result_address + length] = unit.low_bytes("result", length)
        busy, done = busy + str(unit.multiplying), done + unit.done
    sums = data @ (weights[:7].astype(int) - 130).T + 50
    assert results == np.clip(ROUNDINGS["twice"](sums, 2**30, -9), -128, 127).astype(np.int8).tobytes()
    assert (busy.strip("0"), done, unit.fault) == ("1" * 10 + "000" + "1" * 10, 1, 0)
