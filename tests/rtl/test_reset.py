"""What happens to a design before its driver begins, and after its driver ends."""

from pathlib import Path

import numpy as np
import pytest

from byoc import rtl
from byoc.backend import Meter


def resets(**options):
    buses = {"go": rtl.Pin(), "state": rtl.Pin(), "source": rtl.Stream("in"), "sink": rtl.Stream("out")}
    return rtl.Design("designs/resets.sv", buses=buses, reset="rst_n", watchdog=1000, **options)


def states(**conditions):
    with rtl.conditions(**conditions), resets().build().simulate() as device:
        before = device.state.get()
        device.go.set(1)
        device.step(6)
        return [before, device.state.get()]


def test_reset_reaches_what_it_reaches_under_icarus():
    seen = states()
    assert list(seen[0].to_bytes(10, "big")) == [10, 20, 30, 40, 50, 60, 70, 10, 0, 1]
    bench = Path(__file__).with_name("bench_resets.py")
    rtl.run_bench(resets(), bench, simulator="icarus", env={"STATES": seen})


def test_reset_does_not_depend_on_the_initial_state():
    expected = states()
    assert [seed for seed in range(40) if states(random_state=True, seed=seed) != expected] == []


def echo(design):
    with design.build().simulate() as device:
        device.source.send(np.uint8([1, 2, 3]))
        return device.sink.receive(3, np.uint8).tolist(), device.cycles


def test_a_reset_that_ends_late_loses_no_beat_and_costs_no_cycle():
    assert echo(resets()) == ([1, 2, 3], 4)
    with pytest.raises(rtl.SimulationError, match="hangs"):
        echo(resets(idle_cycles=0))


def looper(streams=0, **pins):
    buses = {"m": rtl.AxiMemory(read_latency=2, write_latency=3), "rom": rtl.Sram(), "total": rtl.Pin()}
    tie = {"streams": streams} | ({} if pins else {"spare": 0})
    return rtl.Design("designs/looper.sv", buses=buses | pins, tie=tie).build()


@pytest.mark.parametrize("pins", [{}, {"spare": rtl.Pin()}], ids=["alone", "with an input"])
def test_a_design_that_works_from_reset_on_has_its_buffers_and_is_charged_every_cycle(pins):
    with looper(streams=1, **pins).simulate() as device:
        device.rom.map(np.uint8([1, 2, 3, 4]))
        device.total.wait(10)
        assert device.cycles == 6
    with looper(**pins).simulate() as device:
        words = device.m.allocate(2, np.uint32, address=0)
        words.write(np.uint32([7]))
        while words.array[1] != 8:
            device.step()
        assert device.cycles == 9


@pytest.mark.parametrize("idling", range(12))
def test_a_processor_may_idle_after_its_layer(idling):
    with looper().simulate() as device:
        for number in (7, 50):
            with device.layer(str(number), Meter()):
                device.step(3 * (number == 50))  # still in the last layer's loop
                words = device.m.allocate(2, np.uint32, address=0)
                words.write(np.uint32([number, 0]))
                while words.array[1] != number + 1:
                    device.step()
                device.step(idling)
        words.array[1] = 0
    assert words.array.tolist() == [50, 0], "a write after the layer must not pass for a result"


def test_a_processor_may_go_on_fetching_what_its_driver_released_last():
    with looper(streams=1).simulate() as device:
        program = device.rom.map(np.uint8([1, 2, 3, 4]))
        device.step(2)
        program.release()
    with looper().simulate() as device:
        words = device.m.allocate(2, np.uint32, address=0)
        words.write(np.uint32([7]))
        while words.array[1] != 8:
            device.step()
        words.release()
    assert words.array.tolist() == [7, 8]


def test_a_buffer_of_the_layer_before_is_gone_once_another_is_made():
    with pytest.raises(rtl.SimulationError, match="outside the buffers"), looper().simulate() as device:
        with device.layer("first", Meter()):
            device.m.allocate(2, np.uint32, address=0).write(np.uint32([0]))
            device.step(30)
        device.m.allocate(2, np.uint32, address=64)
        device.step(30)
