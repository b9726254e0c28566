"""Under the conditions of `byoc check`, each rule of each bus is provoked, and legal ports pass."""

import re

import numpy as np
import pytest

from byoc import ops, rtl
from byoc.backend import Pattern, Reject, op, value
from byoc.explore.check import CheckFailure, check


def design(fault, **sink):
    buses = {
        "source": rtl.Stream("in"),
        "sink": rtl.Stream("out", **sink),
        "lite": rtl.AxiLite("s"),
        "apb": rtl.Apb(""),
        "memory": rtl.AxiMemory("m", read_latency=4, write_latency=4),
        "start": rtl.Pin(),
        "done": rtl.Pin(),
    }
    return rtl.Design("designs/rules.sv", buses=buses, tie={"fault": fault}, watchdog=2000)


def stream(device, sent=(8,), received=(8,)):
    for size in sent:
        device.source.send(a=np.arange(size, dtype=np.int32), b=1)
    sums = np.concatenate([device.sink.receive(shape, np.int32).ravel() for shape in received])
    return sums.tolist() == [number + 1 for size in sent for number in range(size)]


def lite(device):
    device.lite.write(0, [5, 6, 7, 8])
    return device.lite.read(0, 4).tolist() == [5, 6, 7, 8]


def apb(device):
    device.apb.write(0, range(10), step=0)
    return device.apb.read(0) == 45


def master(device):
    words = device.memory.allocate(3, np.int32, address=0)
    words.write(np.int32([9, 2]))
    device.start.pulse()
    device.done.wait()
    return words.array[2] == 7


def outcomes(built, work, seeds=30):
    found = set()
    for seed in range(seeds):
        conditions = rtl.conditions(stalls=(0, 0.3, 0.7)[seed % 3], random_state=True, seed=seed, strict=True)
        try:
            with conditions, built.simulate() as device:
                outcome = "right" if work(device) else "wrong"
        except rtl.SimulationError as error:
            outcome = str(error)
        found.add(outcome)
    return found


@pytest.mark.parametrize("work", [stream, lite, apb, master])
def test_legal_ports_pass(work):
    assert outcomes(design(0).build(), work, seeds=300) == {"right"}


@pytest.mark.parametrize(
    ("fault", "work", "message"),
    [
        (1, stream, "out_tvalid waits for out_tready"),
        (2, stream, "out_tvalid waits for out_tready"),
        (3, stream, "out_tlast is low on the final beat"),
        (4, stream, "out_tlast is high after 4 of the 32 bytes"),
        (5, stream, "out_tlast is high after 8 of the 32 bytes"),
        (8, stream, "out_tvalid is high at the end of reset"),
        (9, stream, "^wrong"),
        (12, lite, "s_bvalid waits for s_bready"),
        (13, lite, "s_rvalid waits for s_rready"),
        (14, lite, "hangs .* waits for s_bvalid"),
        (15, lite, "with EXOKAY"),
        (20, apb, "^wrong"),
        (30, master, "m_arvalid waits for m_arready"),
        (31, master, "m_awvalid waits for m_awready"),
        (32, master, "m_wvalid waits for m_awready"),
        (33, master, "m_wvalid waits for m_wready"),
        (34, master, "^wrong"),
        (35, master, "m_awvalid fell"),
        (36, master, "m_arprot changed"),
        (37, master, "reserved memory type"),
    ],
)
def test_a_rule_that_a_kind_bus_forgives_is_provoked(fault, work, message):
    built = design(fault).build()
    with built.simulate() as device:
        assert work(device)
    found = outcomes(built, work)
    assert any(re.search(message, each) for each in found), found


@pytest.mark.parametrize(
    ("fault", "work", "message"),
    [
        (7, stream, "out_tstrb marks a byte that out_tkeep drops"),
        (10, lite, "s_bvalid rose before s_awready took a write to 0x0"),
        (11, lite, "s_rvalid rose before s_arready took a read of 0x0"),
        (16, lite, "s_rvalid is high with no access under way"),
        (17, lite, "s_rdata changed"),
        (38, master, "is exclusive, so it must be an aligned"),
    ],
)
def test_a_broken_rule_is_named(fault, work, message):
    found = outcomes(design(fault).build(), work)
    assert any(message in each for each in found), found


@pytest.mark.parametrize(
    ("fault", "sent", "received"),
    [(0, [3, 2, 4], [9]), (0, [9], [2, 4, 3]), (0, [3, 5], [4, 4]), (6, [12], [(3, 4)])],
    ids=["packets joined", "a packet in pieces", "both", "a packet for each row"],
)
def test_arrays_need_not_be_single_packets(fault, sent, received):
    assert outcomes(design(fault).build(), lambda device: stream(device, sent, received)) == {"right"}


@pytest.mark.parametrize("fault", [1, 3, 4])
def test_a_stream_can_be_let_off(fault):
    assert outcomes(design(fault, strict=False).build(), stream) == {"right"}


def test_a_hang_with_another_cause_is_not_blamed_on_the_handshake():
    found = outcomes(design(3).build(), lambda device: stream(device, received=[9]))
    assert all(re.search("hangs .* with 8 of 9 beats received", each) for each in found)


def test_a_driver_that_polls_with_steps_cannot_be_left_waiting():
    def poll(device):
        words = device.memory.allocate(3, np.int32, address=0)
        device.start.pulse()
        while not device.done.get() or words.array[2]:
            device.step(1000)
        return True

    assert any("m_wvalid waits for" in each for each in outcomes(design(32).build(), poll, seeds=6))


def test_a_driver_may_rest_for_longer_than_the_watchdog():
    def rest(device):
        device.step(2100)
        return stream(device)

    assert outcomes(design(0).build(), rest) == {"right"}


class Adder(rtl.RtlTarget):
    fault: int = 0
    patterns = (
        Pattern(
            "add",
            op(ops.add, value("a"), value("b")),
            lambda match: None if match.output.dtype == np.int32 else Reject("it adds int32"),
        ),
    )

    def design(self):
        return design(self.fault)

    def drive(self, device, match, a, b):
        shape = match.output.shape
        device.source.send(a=np.broadcast_to(a, shape), b=np.broadcast_to(b, shape))
        return device.sink.receive(shape, np.int32)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "out_tvalid waits for out_tready"),
        (3, "out_tlast is low"),
        (4, "out_tlast is high"),
        (9, "an 'x reaches the result"),
    ],
)
def test_check_sets_those_conditions(fault, message):
    with pytest.raises(CheckFailure, match=message):
        check(Adder(fault=fault))


def test_check_passes_the_legal_design():
    assert check(Adder(), cases=30).cases == {"add": 30}
