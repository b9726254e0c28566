"""npu_sequencer, npu_gather, npu_requantizer, npu_lane and npu_compute, all with four lanes."""

import itertools
import random
from collections import deque

import numpy as np
from unit import Unit, chance, pack, signed, test, unpack

from byoc.accelerators.npu.isa import Compute, Mode
from byoc.accelerators.npu.layers import scale
from byoc.ops.fixed_point import scale_once, scale_twice

LANES = 4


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
            for row in range(2):
                await unit.tick(start=0)
                step = unpack("step_t", unit.step)
                assert (step.shifts, step.factors, step.multiply, unit.weight_row) == (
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
async def gather_centres_bytes_and_pads_with_zeros(dut):
    unit, memory = await Unit.reset(dut), random.randbytes(4096)
    for mode, is_signed in itertools.product([Mode.DOT, Mode.LANEWISE], [False, True]):
        zero_point = random.randrange(256) - 128 * is_signed
        buffer = np.frombuffer(memory, "int8" if is_signed else "uint8")[200:][:160].reshape(4, 40)[:, :11]
        padded = np.pad(buffer.astype(int) - zero_point, 20)
        command = Compute(mode=mode, signed_input=is_signed, input_zero_point=zero_point, source=200)
        command.input_bytes, command.input_row_bytes, command.kernel_row_step = 160, 11, 40
        await unit.set(command=command)
        reads, expected = deque([0] * 4), deque([None] * 4)
        for turn in range(104):
            y, x = random.randint(-3, 4), random.randint(-9, 12)
            rows, length = (1, random.randint(1, 8)) if mode is Mode.DOT else (random.randint(1, 3), LANES)
            patch, operands = padded[20 + y :][:rows, 20 + x :][:, :length], np.zeros((LANES, 8), int)
            operands[:, : length if mode is Mode.DOT else rows] = patch if mode is Mode.DOT else patch.T
            expected.append(operands)
            window = pack(
                "window_t", row=40 * y, column=x, length=length, rows=((1 << rows) - 1) * (turn < 100)
            )
            await unit.tick(window=window, read_data=reads.popleft())
            addresses = [
                int(dut.read_addresses_o.value[20 * i + 19 : 20 * i]) if unit.read >> i & 1 else 0
                for i in range(3)
            ]
            reads.append(b"".join(memory[address:][:16] for address in addresses))
            if (operands := expected.popleft()) is not None:
                assert unit.low_bytes("operands", 32 * LANES) == operands.astype("<i4").tobytes()


@test
async def requantizer_rounds_as_tflite_does(dut):
    unit, expected = await Unit.reset(dut), deque([None] * 3)
    for _ in range(2000):
        value = random.choice([-(2**31), 2**31 - 1, signed(random.getrandbits(32)) >> random.randrange(32)])
        # A multiplier of one half makes ties.
        multiplier = random.choice([0, 2**30, 2**30, 2**31 - 1, random.getrandbits(31)])
        shift, rounding = (
            random.choice([random.randint(-31, 30), random.randint(-3, 1)]),
            random.choice(["once", "twice"]),
        )
        if chance(0.4):
            value = random.randint(-40, 40)
        exact = (scale_once if rounding == "once" else scale_twice)(np.int64(value), multiplier, shift)
        expected.append(int(np.clip(exact, -(2**31), 2**31 - 1)))
        await unit.tick(advance=15, value=value, scale=scale(multiplier, shift, rounding))
        if (right := expected.popleft()) is not None:
            assert signed(unit.scaled) == right


def header(bias, multiplier, shift):
    factor = int(scale(multiplier, shift, "twice"))
    return [factor >> 31, (factor % 2**31) << 32 | bias % 2**32]


@test
async def lane_sums_across_commands_then_scales_and_clamps(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(1)

    async def do(*controls, **inputs):
        for control in controls:
            await unit.tick(control=pack("control_t", **control), **inputs)

    for turn in range(40):
        weights, operands = rng.integers(0, 256, (2, 8), np.uint8), rng.integers(-255, 256, (2, 8), np.int32)
        zero_point, bias, multiplier = map(
            int, (rng.integers(256), rng.integers(-9999, 9999), rng.integers(2**31))
        )
        command = Compute(weight_zero_point=zero_point, output_zero_point=-3, minimum=-100, maximum=90)
        for row, taken in zip(header(bias, multiplier, -9), ("take_shifts", "take_factors"), strict=True):
            await do({"take_weights": 1}, {taken: 1}, weights=row)
        for part in range(2):
            command.resume = part == 1
            await unit.set(
                command=command, weights=weights[part].tobytes(), operands=operands[part].tobytes()
            )
            await do({"take_weights": 1}, {"multiply": 1, "read_partial": 1}, read_partial=turn)
            await do({"accumulate": 1, "restart": 1}, {"write_partial": 1}, write_partial=turn)
        await do(*({"advance": 1 << stage} for stage in range(4)), {"clamp": 1})
        total = bias + np.sum(operands * (weights.astype(int) - zero_point))
        assert signed(unit.result, 8) == np.clip(scale_twice(total, multiplier, -9) - 3, -100, 90)


@test
async def compute_multiplies_matrices_at_one_step_a_cycle(dut):
    unit, rng = await Unit.reset(dut), np.random.default_rng(2)
    data, weights = rng.integers(0, 256, (5, 16), np.uint8), rng.integers(0, 256, (8, 16), np.uint8)
    rows = []
    for group in weights.reshape(2, LANES, 2, 8):
        rows += [row.to_bytes(8, "little") * LANES for row in header(50, 2**30, -8)]
        rows += [group[:, step].tobytes() for step in range(2)]
    command = Compute(
        channels=7, rows=1, columns=5, kernel_rows=1, kernel_columns=1, run_bytes=16, maximum=255
    )
    command.input_bytes = command.input_row_bytes = 80
    command.column_step, command.output_step, command.output_row_bytes = 16, 7, 35
    command.input_zero_point, command.weight_zero_point, command.output_zero_point = 120, 130, 128
    await unit.tick(command=command, start=1)
    reads, results, busy, done = deque([0] * 3), bytearray(35), [], []
    for _ in range(45):
        reads.append(data.tobytes()[int(dut.read_addresses_o.value[19:0]) :][:16] if unit.read else 0)
        row = rows[unit.weight_row] if unit.read_weights else 0
        await unit.tick(start=0, read_data=reads.popleft())
        await unit.set(weights=row)
        if length := unit.result_length:
            results[unit.result_address : unit.result_address + length] = unit.low_bytes("result", length)
        busy.append(unit.multiplying)
        done.append(unit.done)
    sums = (data.astype(int) - 120) @ (weights[:7].astype(int) - 130).T + 50
    assert list(results) == np.clip(scale_twice(sums, 2**30, -8) + 128, 0, 255).ravel().tolist()
    assert "".join(map(str, busy)).strip("0") == "1" * 10 + "00" + "1" * 10
    assert (sum(done), unit.fault) == (1, 0)
