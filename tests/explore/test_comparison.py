import pytest
from hypothesis import given
from hypothesis import strategies as st

from byoc.explore import Point, load_sweep
from byoc.explore.analysis import summary
from byoc.explore.analysis.cost import Cost, bottleneck
from byoc.explore.analysis.tables import gains_table, laggards_table, sweep_table
from byoc.runtime import LayerProfile, Profile, TargetInfo
from tests.support.sweeps import point, read_csv, results


def cells(found, heading):
    return next(each.cells for each in sweep_table(found) if each.heading == heading)


def test_a_point_that_offloads_less_is_never_ranked_with_the_others():
    found = results(
        point(10, lanes=1, on_cpu="b", area=(1, 1, 0, 0)),
        point(800, lanes=2, area=(20, 1, 0, 0)),
        point(400, lanes=4, area=(40, 1, 0, 0)),
        point(500, lanes=8, area=(80, 1, 0, 0)),
    )
    assert cells(found, "placement") == ["B", "A", "A", "A"]
    assert cells(found, "MACs offloaded") == ["75.0%", "100%", "100%", "100%"]
    assert cells(found, "speed-up") == ["1.00x", "1.00x", "2.00x", "1.60x"]
    assert found.comparison.fronts == [[found[1], found[2]], [found[0]]]
    assert summary.findings(found, "net")[0].startswith("At lanes=4 ")
    ((heading, layers),) = summary.placement_changes(found, "net")
    assert heading == "Placement B offloads 75.0% of the MACs, and differs from A in 1 layer:"
    assert [*map(summary.describe_difference, layers)] == ['"b" runs on cpu, not toy: too wide']


@given(st.lists(st.tuples(*[st.integers(1, 3)] * 5), min_size=1, max_size=12))
def test_the_front_is_all_that_nothing_dominates(costs):
    found = results(*(point(cost[0], area=cost[1:], lanes=at) for at, cost in enumerate(costs)))
    dominated = [
        any(other != cost and all(a <= b for a, b in zip(other, cost, strict=True)) for other in costs)
        for cost in costs
    ]
    assert [row["pareto"] for row in found.rows()] == [not each for each in dominated]


def test_a_faster_memory_does_not_push_a_design_off_the_front():
    found = results(
        *(
            point(
                cycles,
                area=(lanes, 1, 0, 0),
                rtl=str(lanes),
                assumptions={"latency": wait},
                lanes=lanes,
                wait=wait,
            )
            for lanes, wait, cycles in [(1, 1, 50), (1, 9, 90), (2, 1, 30), (2, 9, 95)]
        )
    )
    assert cells(found, "Pareto") == ["yes", "yes", "yes", "no"]
    assert "Assumed: latency = 1, 9." in summary.caveats(found)


def test_the_baseline_is_compared_only_where_it_offloads_the_same():
    earlier = results(point(900, lanes=1), point(5, lanes=2, on_cpu="b"), point(1, lanes=4, model="other"))
    found = results(point(600, lanes=1), point(300, lanes=2), point(150, lanes=4), baseline=earlier)
    assert cells(found, "over baseline") == ["1.50x", "-", "-"]
    ((heading, layers),) = summary.placement_changes(found, "net")
    assert heading.startswith("The baseline at lanes=2 offloads 75.0%") and layers[0].layer == "b"


def test_findings_say_why_twice_the_lanes_is_not_twice_as_fast():
    found = results(
        point(110, lanes=4, peak=4, counters={"compute_cycles": 100, "stall_weights": 10}),
        point(125, lanes=8, peak=8, on_cpu="b"),
        point(55, lanes=16, peak=16, counters={"compute_cycles": 25, "stall_weights": 30}),
    )
    assert summary.findings(found, "net") == [
        "At lanes=16 the bottleneck is the weights stall (stall_weights), at 54.5% of the 55 cycles, "
        "against 45.5% for compute.",
        "From lanes=4 to 16 the cycles fall 2.00x, where 4.00x would be ideal: "
        "the share of the weights stall (stall_weights) grows from 9.1% to 54.5%.",
        "The run has 100% of the 400 MACs offloaded, with no layer left on the CPU.",
    ]


def test_findings_say_where_more_lanes_stop_paying():
    found = results(
        *(
            point(cycles, lanes=lanes, peak=lanes, counters={"compute_cycles": cycles})
            for lanes, cycles in [(1, 400), (4, 100), (8, 100)]
        )
    )
    assert summary.findings(found, "net")[1:-1] == [
        "From lanes=1 to 4 the cycles fall 4.00x, where 4.00x would be ideal.",
        "Going on to 8 gains nothing: the share of empty MAC slots grows from 0% to 50.0%.",
    ]


@pytest.mark.parametrize(
    ("counters", "ideal", "bandwidth", "begins"),
    [
        ({"compute_cycles": 100}, None, None, "the bottleneck is compute, at 100% of the 100 cycles."),
        (
            {"compute_cycles": 90, "stall_a": 7},
            None,
            None,
            "the bottleneck is compute, at 90.0% of the 100 cycles; "
            "the largest loss is waiting for a (stall_a), at 7.0%.",
        ),
        ({"compute_cycles": 100}, 20, None, "the bottleneck is empty MAC slots, at 80.0%"),
        (
            {"compute_cycles": 10, "stall_a": 60, "stall_b": 30},
            None,
            None,
            "the bottleneck is waiting for a (stall_a), at 60.0%",
        ),
        (
            {"compute_cycles": 10, "bytes_read": 380},
            None,
            4,
            "the bottleneck is memory bandwidth: the bus is full in 95.0%",
        ),
        ({"compute_cycles": 10}, None, None, "the bottleneck is outside the lanes: 90.0%"),
        ({}, 87, None, "the bottleneck is compute, at 87.0%"),
        ({}, 20, None, "the bottleneck is not the multipliers: at their peak they need 20.0%"),
        ({}, None, None, "no counter names the bottleneck"),
    ],
)
def test_the_bottleneck_comes_from_the_counters(counters, ideal, bandwidth, begins):
    cost = Cost({"cycles": 100, **counters}, ideal, bandwidth)
    assert bottleneck(cost, {"stall_a": "cycles spent waiting for a"}).startswith(begins)
    assert sum(cost.parts.values()) == 100


def test_findings_say_when_more_lanes_gain_nothing_at_all_and_what_was_held():
    found = results(
        *(
            point(
                cycles + depth,
                lanes=lanes,
                depth=depth,
                peak=lanes,
                counters={"compute_cycles": 400 // lanes},
            )
            for lanes, cycles in [(1, 1010), (4, 1000), (8, 1015)]
            for depth in (1, 2)
        )
    )
    assert summary.findings(found, "net")[1].startswith(
        "Going from lanes=1 to 8, at depth=1, gains nothing: "
    )
    assert "Speed-ups are over lanes=1 depth=1." in summary.caveats(found)


def test_a_lagging_layer_names_the_cause_that_failed_to_scale_rather_than_the_largest():
    found = results(
        *(
            point(
                1200 // lanes + 100, lanes=lanes, counters={"stall_wide": 1200 // lanes, "stall_fixed": 100}
            )
            for lanes in (1, 4)
        )
    )
    table = {each.heading: each.cells for each in laggards_table(found, summary.scaling(found, "net"))}
    assert table["what failed to scale"] == ["the fixed stall"] and table["cycles lost against 4.00x"] == [
        "75"
    ]


def whole(cycles, offloaded, **parameters):
    """A point whose host counts cycles. `cycles` has those of each layer."""
    rows = [
        LayerProfile(
            name,
            ("conv2d",),
            *(("toy", None) if name in offloaded else ("core", "no")),
            100,
            counters={"cycles": amount},
        )
        for name, amount in cycles.items()
    ]
    targets = [TargetInfo("toy", parameters, None, {})] * bool(offloaded)
    targets.append(TargetInfo("core", {}, None, {}, is_host=True))
    profile = Profile(rows, tuple(targets), counters={"cycles": sum(cycles.values())})
    return Point("net", parameters, profile, verified=True)


def test_with_the_host_counted_all_points_compare_and_layers_have_gains(tmp_path):
    found = results(
        whole({"a": 500, "b": 100}, "a", lanes=1),
        whole({"a": 50, "b": 150}, "ab", lanes=2),
        baseline=results(whole({"a": 900, "b": 100}, "")),
    )
    assert not found.comparison.mixed
    assert cells(found, "speed-up") == ["1.00x", "3.00x"] and cells(found, "host cycles") == ["100", "0"]
    assert cells(found, "over baseline") == ["1.67x", "5.00x"]
    assert [*zip(*(each.cells for each in gains_table(found, found[1])), strict=True)] == [
        ("b", "conv2d", "toy", "100", "150", "0.67x", "slower offloaded"),
        ("a", "conv2d", "toy", "900", "50", "18.00x", ""),
    ]
    assert "5.00x over the baseline's 1,000 cycles on core, with 1 layer slower" in " ".join(
        summary.findings(found, "net")
    )
    found.save(tmp_path)
    assert [row["slower_offloaded"] for row in read_csv(tmp_path / "layers.csv")] == ["False"] * 3 + ["True"]
    assert cells(load_sweep(tmp_path), "over baseline") == ["1.67x", "5.00x"]
    assert found[0].cost.parts == {"on_host": 100, "other": 500}


def test_a_whole_inference_is_never_compared_with_an_accelerator_alone():
    found = results(whole({"a": 50, "b": 150}, "ab", lanes=2), baseline=results(point(10, lanes=2)))
    assert cells(found, "over baseline") == ["-"]
    assert any("Only one of the two sweeps counts the host" in line for line in summary.caveats(found))
