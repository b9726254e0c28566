"""Faults whose cause is known. `check` must name that cause, or say nothing."""

import random

import numpy as np
import pytest

import byoc
from benchmarks.mutation.mutants import mutants
from benchmarks.mutation.subjects import EXAMPLES, edit, working_copy
from byoc import ops
from byoc.backend import Pattern, Reject, constant, op, value
from byoc.explore.check import CheckFailure, check
from tests.explore.check.models import modelled
from tests.support.cfu_kws import CfuKws


def int8_only(match):
    return None if match["x"].dtype == match["w"].dtype == np.int8 else Reject("it takes int8")


DENSE = Pattern("dense", op(ops.dense, value("x"), constant("w")), int8_only)


def failure_of(target, seed=0):
    with pytest.raises(CheckFailure) as caught:
        check(target, seed=seed)
    return caught.value


def hints(failure):
    return str(failure).partition("\nThe smallest case")[0].splitlines()[1:]


def spoiled_where(is_wrong):
    """A dense layer that is wrong where `is_wrong(match, result, row, channel)` holds."""

    def spoil(match, result):
        row, channel = np.divmod(np.arange(result.size).reshape(result.shape), result.shape[-1])
        return result + np.int32(1000) * is_wrong(match, result, row, channel)

    return modelled(DENSE, spoil=spoil)


@pytest.mark.parametrize("seed", range(4))
def test_the_lane_is_named_whatever_the_number_of_lanes(seed):
    rng = random.Random(seed)
    lanes = rng.choice([3, 7, 12, 16, 32])
    lane = rng.randrange(lanes)
    failure = failure_of(spoiled_where(lambda match, result, row, channel: channel % lanes == lane), seed)
    assert hints(failure)[0] == f"Only channel {lane} of every {lanes} is wrong: look at that lane."
    assert failure.case["channels"] == lane + 1


def test_one_cell_of_an_array_is_named_by_its_row_and_column():
    failure = failure_of(
        spoiled_where(lambda match, result, row, channel: (row % 4 == 2) & (channel % 6 == 1))
    )
    assert hints(failure)[0].startswith("Only channel 1 of every 6 in pixel or row 2 of every 4 is wrong")


def test_state_that_lasts_from_one_pixel_to_the_next_is_named():
    failure = failure_of(spoiled_where(lambda match, result, row, channel: row > 0))
    assert hints(failure) == ["It passes with one pixel: look at how the design goes from one to the next."]


@pytest.mark.parametrize("limit", [100, 1024, 4096])
def test_a_limit_on_a_size_is_found_exactly(limit):
    failure = failure_of(spoiled_where(lambda match, *_: match["w"].shape[1] > limit))
    assert hints(failure) == [f"It passes when the number of input channels is below {limit + 1:,}."]
    assert str(failure.case) == f"pattern=0,depth={limit + 1},seed={failure.case.seed}"


@pytest.mark.parametrize("seed", range(3))
def test_one_bad_zero_point_of_all_that_are_accepted_is_found_and_named(seed):
    bad = random.Random(seed).randrange(-128, 128)
    failure = failure_of(spoiled_where(lambda match, *_: match.root.attrs["weight_zero_point"] == bad), seed)
    assert hints(failure) == [
        f"It fails when the weights' zero point is {bad}, and passes with the others that were tried."
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_failure_shrinks_to_its_one_element_and_gets_no_guess(seed):
    failure = failure_of(spoiled_where(lambda match, result, *_: result % 9973 == 77), seed)
    assert "in 1 of 1 elements" in str(failure)
    assert hints(failure) == []


def test_a_failure_that_needs_nothing_gets_no_guess():
    assert hints(failure_of(spoiled_where(lambda *_: True))) == []


def test_a_cause_that_another_can_stand_in_for_is_not_blamed():
    def either(match, *_):
        return bool(match.root.attrs["data_zero_point"] or match.root.attrs["weight_zero_point"])

    assert hints(failure_of(spoiled_where(either))) == []


@pytest.mark.system
def test_seeded_mutants_that_lose_a_reset_get_that_hint(tmp_path):
    target, caught = working_copy(byoc.target(EXAMPLES / "systolic"), tmp_path / "copy"), 0
    text = (file := tmp_path / "copy" / "systolic.sv").read_text()
    lost = [
        each for each in mutants([file], random.Random(0)) if each.kind == "reset" and each.edit[2] == ";"
    ]
    for mutant in lost:
        edit(target, file, mutant.applied(text))
        try:
            check(target, cases=24)
        except CheckFailure as failure:
            caught += 1
            # A register that must start at one fails from a state of zeros too, so that case gets no hint.
            assert all("lacks a reset" in hint for hint in hints(failure))
            assert hints(failure) or failure.case.is_plain("random_state")
    assert caught >= 2


class CfuWithOffsets(CfuKws):
    """Uses both of the input offsets that the unit has, as its authors' firmware does."""

    data_type = "int8"

    def check(self, match):
        attrs = match.nodes[0].attrs
        zero_point = attrs.get("data_zero_point", attrs.get("zero_points", [0])[0])
        if match["data"].dtype != np.int8 or zero_point not in (-128, 83):
            return Reject("the unit has no such offset")
        return super().check(match)

    def multiply(self, device, data, weights, data_zero_point):
        a, b = (np.insert(each.view(np.uint32), 0, 0, axis=2).ravel() for each in (data, weights))
        mac = 0b01001 | (data_zero_point == 83) << 4
        ids = np.resize(np.uint16([0] + [mac] * (data.shape[2] // 4)), len(a))
        with device.repeat(len(a)) as responses:
            device.cmd.send(payload_function_id=ids, payload_inputs_0=a, payload_inputs_1=b)
            device.rsp.receive((), np.int32)
        return responses[0].reshape(len(data), -1)[:, -1]


@pytest.mark.system
@pytest.mark.parametrize("seed", range(5))
def test_the_real_bug_in_a_public_cfu_is_found_and_blamed_on_its_zero_point(shared_data, seed):
    failure = failure_of(CfuWithOffsets(), seed)
    assert hints(failure) == [
        "It fails when the input's zero point is 83, and passes with the others that were tried."
    ]
    assert "in 1 of 1 elements" in str(failure)
