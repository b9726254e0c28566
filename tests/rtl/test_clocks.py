"""Several clocks with their own periods, and delays under --timing."""

import re
from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc import rtl
from byoc.errors import TargetError, ToolError
from byoc.explore.check.replay import record
from byoc.explore.sweeps.synthesis import synthesize
from byoc.ops import layout
from tests.support import Network
from tests.support.async_fifo import AsyncFifo

DESIGNS = Path(__file__).parent / "designs"
PERIODS = [(3, 7), (7, 3), (1, 10), (10, 1), (2, 4), (3.333, 3.334)]


def counters(first, second):
    pins = {"ticks": rtl.Pin(), "tocks": rtl.Pin(), "go": rtl.Pin(clock="tock"), "went": rtl.Pin()}
    return rtl.Design(DESIGNS / "two_clocks.sv", clock={"tick": first, "tock": second}, buses=pins).build()


@pytest.mark.parametrize(("first", "second"), PERIODS)
def test_each_clock_keeps_its_period_and_the_first_is_counted(first, second):
    with counters(first, second).simulate() as device:
        ticks, tocks = device.ticks.get(), device.tocks.get()
        assert min(ticks, tocks) >= 63  # The slower clock has its idle cycles too.
        device.step(21_000)
        assert device.cycles == device.ticks.get() - ticks == 21_000
        assert abs(device.tocks.get() - tocks - 21_000 * first / second) < 1
        device.go.pulse(5)
        device.step(30)
        assert device.went.get() == 5
        before = device.cycles
        device.reset()
        assert device.went.get() == 0
        assert abs(device.cycles - before - (8 + 64) * max(second / first, 1)) < 2


@pytest.mark.system
def test_a_waveform_shows_each_clock_at_its_own_times(tmp_path):
    with rtl.waveform(tmp_path / "a.vcd"), counters(3, 7).simulate() as device:
        device.step(10)
    text = (tmp_path / "a.vcd").read_text()
    assert "$timescale 1ps" in text
    for name, period in (("tick", 3000), ("tock", 7000)):
        code = re.search(rf"(\S+) {name} \$end", text)[1]
        moments = [each.split() for each in text.split("\n#")[1:]]
        rises, falls = ([int(at) for at, *changes in moments if level + code in changes] for level in "10")
        assert set(np.diff(rises)) == {period}
        assert {rise + period // 2 for rise in rises[:-1]} <= set(falls)


@pytest.fixture(scope="module")
def dma(tmp_path_factory):
    """The DMA engine on the second of two clocks. Nothing follows the first."""
    file = tmp_path_factory.mktemp("clocks") / "dma.sv"
    file.write_text(re.sub(r"\(\s*input ", "(input host, input ", (DESIGNS / "dma.sv").read_text(), count=1))

    def make(host, own, watchdog=10_000):
        buses = {
            "regs": rtl.AxiLite("s_axil", latency=20, clock="clk_i"),
            "memory": rtl.AxiMemory("m_axi", read_latency=100, bytes_per_cycle=3, clock="clk_i"),
            "irq": rtl.Pin(clock="clk_i"),
        }
        return rtl.Design(file, clock={"host": host, "clk_i": own}, buses=buses, watchdog=watchdog).build()

    return make


def copy(build):
    with build.simulate() as device:
        source = device.memory.map(np.arange(256, dtype=np.uint8))
        copied = device.memory.allocate(256, np.uint8)
        device.regs.write(0, [source.address, copied.address, 16, 0b11])
        device.irq.wait()
        assert copied.array.tolist() == list(range(256))
        return device.cycles


@pytest.mark.parametrize(("host", "own"), PERIODS)
def test_latency_and_bandwidth_are_in_the_cycles_of_a_bus_s_own_clock(dma, host, own):
    assert abs(copy(dma(host, own)) * host - copy(dma(own, own)) * own) <= host + own
    with rtl.conditions(stalls=0.4, strict=True):
        copy(dma(host, own, watchdog=100_000))


@pytest.mark.parametrize(("host", "own"), [(3, 7), (7, 3)])
def test_the_watchdog_counts_the_first_clock(dma, host, own):
    with pytest.raises(rtl.SimulationError, match="irq waits") as caught, dma(host, own).simulate() as device:
        device.step(5000)
        device.regs.write(0, 0)
        answered = device.cycles
        device.irq.wait()
    assert abs(caught.value.cycle - answered) <= 1
    assert 0 < int(re.search(r"at cycle (\d+)", str(caught.value))[1]) - answered - 10_000 <= 128


def carried(write_ns, read_ns):
    network = Network()
    data = network.data(1, 7, 11, 53)
    with network.layer("carry"):
        result = layout.reshape(data, shape=(77, 53))
    program = byoc.compile(network.build(result), [AsyncFifo(write_ns=write_ns, read_ns=read_ns)])
    return program, np.random.default_rng(0).integers(-128, 128, data.shape, np.int8)


@pytest.mark.parametrize(("write_ns", "read_ns"), [(3, 7), (7, 3)])
def test_an_asynchronous_fifo_carries_a_layer_between_clocks(shared_data, write_ns, read_ns):
    program, values = carried(write_ns, read_ns)
    np.testing.assert_array_equal(program.run(values)[0], values.reshape(77, 53), strict=True)

    # The slower side sets the pace, and crossing takes a few cycles more.
    (row,), (target,) = program.profile.layers, program.profile.targets
    assert 0 < row.counters["cycles"] - 1021 * 7 / write_ns < 20
    assert target.assumptions.items() >= {"cycles_of": "s_clk", "m_clk.period_ns": read_ns}.items()
    with rtl.conditions(stalls=0.4, strict=True):
        program.verify(values)


@pytest.mark.system
def test_the_fifo_is_replayed_and_synthesized(shared_data, tmp_path):
    program, values = carried(3, 7)
    record(program, [values], tmp_path / "a.vcd", layer="carry", cycles=(100, 200), vectors=tmp_path)
    times = [int(at) for at in re.findall(r"^#(\d+)$", (tmp_path / "a.vcd").read_text(), re.MULTILINE)]
    assert 99 * 3000 < times[-1] - times[0] < 100 * 3000
    assert np.load(tmp_path / "vectors.npz")["expected"].tolist() == values.reshape(77, 53).tolist()
    assert synthesize(AsyncFifo().design()).area["flip_flops"] > 32


@pytest.mark.parametrize(
    ("clock", "buses", "message"),
    [
        ({"a": 3, "b": 7}, {"x": rtl.Stream()}, "say which one x follows: .* clock='a' or clock='b'"),
        ({"a": 3, "b": 7}, {"x": rtl.Apb(clock="c")}, "x follows the clock 'c', but .* names a, b"),
        ({"a": 3, "b": "7ns"}, {}, "the period of b is in nanoseconds"),
        (5, {}, "clock= names ports, or gives their periods"),
        ({"a": 100e6}, {}, "the period of a is in nanoseconds"),
        (
            {"a": 3, "b": 7},
            {"x": rtl.AxiMemory(clock="a"), "y": rtl.AxiMemory(clock="b", shares="x")},
            "y cannot share one bandwidth",
        ),
    ],
)
def test_clocks_that_are_described_wrongly(clock, buses, message):
    with pytest.raises(TargetError, match=message):
        rtl.Design(DESIGNS / "two_clocks.sv", clock=clock, buses=buses)


def delayed(clock="clk", **options):
    buses = {"x": rtl.Stream(clock="clk"), "y": rtl.Stream(clock="clk"), "elapsed": rtl.Pin()}
    return rtl.Design(DESIGNS / "delays.sv", buses=buses, clock=clock, **options)


def test_a_design_that_waits_is_told_to_ask_for_timing():
    with pytest.raises(ToolError, match=r'flags=\["--timing"\]'):
        delayed().build()


@pytest.mark.system
@pytest.mark.parametrize(("clock", "period"), [("clk", 10), ({"clk": 8}, 8), ({"clk": 14, "spare": 9}, 14)])
def test_timing_keeps_delays_and_waits(clock, period):
    tie = {} if "spare" in clock else {"spare": 0}
    with delayed(flags=["--timing"], clock=clock, tie=tie).build().simulate() as device:
        device.x.send(np.uint8([1, 2, 3]))
        assert device.y.receive(3, np.uint8).tolist() == [2, 3, 4]
        before = device.elapsed.get()
        device.step(63)
        assert device.elapsed.get() - before == 63 * period


@pytest.mark.system
@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
def test_a_bench_keeps_delays_in_the_timescale_that_is_given(simulator):
    design = delayed(flags=["--timing", "--timescale", "100ps/1ps"])
    assert rtl.run_bench(design, DESIGNS.parent / "bench_delays.py", simulator=simulator) == ["counts_time"]
