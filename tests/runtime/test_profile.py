import json
import threading

import numpy as np

import byoc
from byoc import ops
from byoc.backend import Target
from byoc.runtime import LayerProfile, Profile, TargetInfo
from tests.support import Network, random_inputs
from tests.support.targets import python_target

GRAPH = Network().small_mobilenet()


def test_a_profile_converts_both_ways():
    program = byoc.compile(GRAPH, [python_target("toy", ops.bias_add)(lanes=3)])
    program.run(*random_inputs(GRAPH))
    assert program.profile.cycles
    assert Profile.from_dict(json.loads(json.dumps(program.profile.to_dict()))) == program.profile


def test_a_counter_that_is_called_like_a_field_survives():
    counters = {"macs": 7, "name": 1, "layers": 2, "counters": 3}
    profile = Profile(
        (LayerProfile("a", ("conv2d", "bias_add"), "toy", None, 300, counters=counters),), counters=counters
    )
    assert Profile.from_dict(profile.to_dict()) == profile
    assert profile.to_dict()["macs"] == profile.to_dict()["layers"][0]["macs"] == 300


def test_the_profile_is_whole_while_another_thread_runs():
    inside, go_on = threading.Event(), threading.Event()

    def pause(match, result):
        if threading.current_thread() is not threading.main_thread():
            inside.set()
            assert go_on.wait(60)
        return result

    program = byoc.compile(GRAPH, [python_target("toy", ops.bias_add, spoil=pause)()])
    program.run(*random_inputs(GRAPH))
    whole, other = program.profile, threading.Thread(target=program.run, args=random_inputs(GRAPH))
    other.start()
    assert inside.wait(60)
    meanwhile = program.profile
    go_on.set()
    other.join()
    assert whole.cycles and meanwhile == whole == program.profile


def test_numpys_numbers_among_the_assumptions_stay_numbers():
    class Mine(Target):
        assumptions = {"bytes_per_cycle": np.int64(8), "share": np.float32(0.5)}  # noqa: RUF012

    assert json.dumps(TargetInfo.of(Mine()).assumptions) == '{"bytes_per_cycle": 8, "share": 0.5}'
