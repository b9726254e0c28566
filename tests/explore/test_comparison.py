import pytest
from hypothesis import given
from hypothesis import strategies as st

from byoc.explore.analysis import summary
from byoc.explore.analysis.cost import Cost, bottleneck
from byoc.explore.analysis.tables import sweep_table
from tests.support.sweeps import point, results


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
