"""OBI, Wishbone, AHB-Lite, Avalon-MM and AXI4, on designs that their cocotb models have also run."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from byoc import rtl
from byoc.errors import TargetError

MASTERS = {
    "mo": rtl.Obi(),
    "mc": rtl.Wishbone(),
    "mp": rtl.Wishbone(),
    "mh": rtl.Ahb(),
    "ma": rtl.Avalon(),
    "mb": rtl.Avalon(),
    "mv": rtl.Wishbone(),
}
SLAVES = {
    "so": rtl.Obi(),
    "sc": rtl.Wishbone(),
    "sp": rtl.Wishbone(),
    "sh": rtl.Ahb(),
    "sa": rtl.Avalon(),
    "sb": rtl.Avalon(),
    "sv": rtl.Obi(),
    "sx": rtl.Axi(),
}
WORDS = np.random.default_rng(0).integers(0, 2**32 - 1, 17, np.uint32)
COPIED = [*(WORDS[:16] + 1).tolist(), int(WORDS[16] + 1) & 0xFFFF0000 | 0xA5A5]
"""The last word keeps the junk in its low half."""


def design(fault=0, **changed):
    buses = {**MASTERS, **SLAVES, "start": rtl.Pin(), "done": rtl.Pin(), "finished": rtl.Pin(), **changed}
    buses = {name: bus for name, bus in buses.items() if bus}
    return rtl.Design("designs/protocols.sv", buses=buses, tie={"fault": fault}, watchdog=2000)


@cache
def built(fault=0):
    return design(fault).build()


def prepare(device, words=WORDS):
    """Gives the buffers that the masters will write."""
    results = {}
    for name in MASTERS:
        memory = getattr(device, name)
        memory.map(words, address=0x100)
        for port in range(3 if name == "mv" else 1):
            results[name, port] = memory.allocate(17, np.uint32, address=0x200 + 0x100 * port)
    return results


def copy(device):
    results = prepare(device)
    device.start.pulse()
    device.done.wait()
    return all(result.array.tolist() == COPIED for result in results.values())


def cycles_of_masters(build):
    with build.simulate() as device:
        prepare(device)
        device.start.pulse()
        cycles = {}
        while len(cycles) < len(MASTERS):
            device.step()
            finished = device.finished.get()
            for bit, name in enumerate(MASTERS):
                if finished >> bit & 1:
                    cycles.setdefault(name, device.cycles - 1)
    return cycles


def store_and_load(device):
    buses = [*(getattr(device, name) for name in SLAVES), device.sv[1]]
    for offset, bus in enumerate(buses):
        bus.write(0, np.zeros(64, np.uint32))
        bus.write(0, WORDS + offset)
    device.step(50)
    return all(
        bus.read(0, 64, np.uint32).tolist() == [*(WORDS + offset).tolist(), *[0] * 47]
        for offset, bus in enumerate(buses)
    )


def outcomes(build, work, seeds=24):
    found = set()
    for seed in range(seeds):
        try:
            conditions = rtl.conditions(stalls=(0, 0.3, 0.7)[seed % 3], seed=seed, strict=True)
            with conditions, build.simulate() as device:
                found.add("right" if work(device) else "wrong")
        except rtl.SimulationError as error:
            found.add(str(error))
    return found


@pytest.mark.parametrize("work", [copy, store_and_load])
@pytest.mark.parametrize("settings", [{}, {"latency": 5}, {"bytes_per_cycle": 1.5}], ids=str)
def test_lawful_designs_work_whatever_the_buses_do(work, settings):
    buses = {name: replace(bus, **settings) for name, bus in (MASTERS | SLAVES).items()}
    assert outcomes(design(**buses).build(), work) == {"right"}


def test_bursts_may_wrap():
    assert outcomes(built(254), copy) == {"right"}


def test_an_avalon_slave_with_a_fixed_latency_is_read_a_word_a_cycle():
    for bus, cycles in ((rtl.Avalon(), 2 * 17), (rtl.Avalon(read_latency=1), 17 + 1)):
        with design(sb=bus).build().simulate() as device:
            device.sb.write(0, WORDS)
            np.testing.assert_array_equal(device.sb.read(0, 17, np.uint32), WORDS)
            assert device.cycles == 17 + cycles


@pytest.mark.system
def test_independent_models_see_the_same_designs_do_the_same(tmp_path):
    report = tmp_path / "report.json"
    bench = Path(__file__).with_name("bench_protocols.py")
    ran = rtl.run_bench(design(), bench, env={"WORDS": WORDS.tolist(), "REPORT": report})
    assert len(ran) == 7
    seen = json.loads(report.read_text())
    assert seen["copied"] == dict.fromkeys(["mo", "mc", "mp", "mh", "ma"], COPIED)
    # These two models answer as soon as their protocols allow, as byoc's do by default.
    cycles = cycles_of_masters(built())
    assert {name: seen["cycles"][name] for name in ("mh", "ma")} == {
        name: cycles[name] for name in ("mh", "ma")
    }


@pytest.mark.parametrize(
    ("fault", "work", "message"),
    [
        (1, copy, "mo_req fell while the request was waiting for mo_gnt"),
        (2, copy, "mo_req waits for mo_gnt"),
        (3, copy, "mo_wdata changed while the request was waiting"),
        (4, copy, "mc_stb fell while the request was waiting for mc_ack"),
        (5, copy, "mc_cyc fell though mc_cti had announced 0x144"),
        (6, copy, "mp_cyc fell before mp_ack answered"),
        (7, copy, "mh_haddr = 0x110 is SEQ, but no burst is under way"),
        (8, copy, "mh_haddr = 0x242 is not aligned"),
        (9, copy, "ends 4 beats before mh_hburst said"),
        (10, copy, "mh_hwdata changed while mh_hready was low"),
        (11, copy, "ma_read and ma_write are both high"),
        (12, copy, "ma_burstcount is 0"),
        (13, copy, "mc_cti announced a read of 0x108, but the next beat is a read of 0x100"),
        (20, store_and_load, "so_rvalid is high with no access under way"),
        (21, store_and_load, "so_rdata changed while so_rready was low"),
        (22, store_and_load, "hangs .* so waits for so_gnt in a write to 0x0"),
        (23, store_and_load, "^wrong$|with sc_err"),
        (24, store_and_load, "sp_ack is high with no access under way"),
        (25, store_and_load, "sh_hready is low with no transfer under way"),
        (26, store_and_load, "^wrong$|sh_hready is low with no transfer"),
        (27, store_and_load, "^wrong$|sh_hready is low with no transfer"),
        (28, store_and_load, "sa_readdatavalid is high with no access under way"),
        (29, store_and_load, "^wrong$"),
        (30, store_and_load, "sx_rlast is 1 on beat 1 of 64"),
        (31, store_and_load, r"sx_bid is 0 in the answer to a write to 0x0, whose sx_awid was \d"),
        (32, store_and_load, "sx_bvalid rose before sx_wready took"),
    ],
)
def test_each_broken_rule_is_provoked(fault, work, message):
    found = outcomes(built(fault), work)
    assert any(re.search(message, each) for each in found), found


def test_latency_is_paid_once_in_a_pipeline_and_once_for_each_burst():
    slow = design(**{name: replace(bus, latency=11) for name, bus in MASTERS.items()}).build()
    fast, slow = cycles_of_masters(built()), cycles_of_masters(slow)
    waits = {name: (slow[name] - fast[name]) / 10 for name in MASTERS}
    # Avalon's writes have no answer to wait for, and OBI's master pauses by itself.
    assert waits == {
        "mo": pytest.approx(2, abs=0.7),
        "mp": 2,
        "ma": 1,
        "mc": 10,
        "mh": 10,
        "mb": 34,
        "mv": 34,
    }


def test_bandwidth_holds_for_each_bus_and_packed_ports_share_it():
    buses = {name: replace(bus, bytes_per_cycle=0.5) for name, bus in MASTERS.items()}
    for name, cycles in cycles_of_masters(design(**buses).build()).items():
        assert cycles == pytest.approx(34 * 4 / 0.5 * (3 if name == "mv" else 1), abs=24), name


def test_buses_of_different_protocols_share_buffers_and_bandwidth():
    buses = {name: replace(bus, shares="mo") for name, bus in MASTERS.items()}
    with design(**buses | {"mo": rtl.Obi(bytes_per_cycle=4)}).build().simulate() as device:
        device.mh.map(WORDS, address=0x100)
        result = device.mv.allocate((3, 64), np.uint32, address=0x200)
        device.start.pulse()
        device.done.wait()
        assert device.cycles == pytest.approx(9 * 34, abs=12)
        assert (device.mv.bytes_read, device.mv.bytes_written) == (3 * 68, 3 * 68)
    assert result.array[:, :17].tolist() == [COPIED] * 3


@pytest.mark.parametrize("name", SLAVES)
def test_a_host_keeps_to_its_bandwidth(name):
    bus = replace(SLAVES[name], bytes_per_cycle=0.5)
    with design(**{name: bus}).build().simulate() as device:
        getattr(device, name).write(0, range(64))
        assert device.cycles == pytest.approx(64 * 8, abs=12)


@pytest.mark.parametrize("name", MASTERS)
def test_an_access_outside_the_buffers_is_named(name):
    message = f"{name}_.* writes 0x242, .* past the end of the sums"
    with pytest.raises(rtl.SimulationError, match=message), built().simulate() as device:
        prepare(device)[name, 0].release()
        getattr(device, name).allocate(66, np.uint8, name="the sums", address=0x200)
        device.start.pulse()
        device.done.wait()


def test_bus_errors_reach_the_design():
    buses = {name: replace(bus, bus_errors=True) for name, bus in MASTERS.items()}
    with design(**buses).build().simulate() as device:
        results = prepare(device, WORDS[:6])
        device.start.pulse()
        device.done.wait()
    for name in ("mc", "mh"):
        assert results[name, 0].array[:16].tolist() == COPIED[:6] + [0xBAE] * 10


@pytest.mark.parametrize(("name", "port"), [("so", "so_err"), ("sc", "sc_err"), ("sh", "sh_hresp")])
def test_a_slaves_error_raises(name, port):
    message = f"answered a read of 0x100 with {port}"
    with pytest.raises(rtl.SimulationError, match=message), built().simulate() as device:
        getattr(device, name).read(0x100)


@pytest.mark.parametrize("name", SLAVES)
def test_a_register_can_be_polled_and_written_over_and_over(name):
    with built().simulate() as device:
        bus = getattr(device, name)
        bus.write(4, range(40), step=0)
        bus.wait(4, 0xFF, 39)
        assert bus.read(4, 20, step=0).tolist() == [39] * 20


def test_axi_bursts_stream_a_word_a_cycle_and_stop_at_4_kib():
    words = np.arange(1500, dtype=np.uint32)
    with built().simulate() as device:
        device.sx.write(0x104, words)
        start = device.cycles
        np.testing.assert_array_equal(device.sx.read(0x104, 1500, np.uint32), words)
        assert device.cycles - start == 1500 + 7  # a cycle for the address of each burst


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (
            {"sx": rtl.AxiMemory()},
            "direction of sx is wrong: sx_a.valid is an input, so protocols is the slave",
        ),
        ({"so": rtl.Obi(shares="mo")}, "direction of so is wrong: so_req is an input"),
        ({"ma": rtl.Avalon(read_latency=2)}, "direction of ma is wrong"),
        ({"sx": rtl.AxiLite()}, "nothing drives .*sx_awlen.*; .* rtl.Axi"),
        ({"mc": None}, "nothing drives mc_ack, mc_err, mc_datrd .* rtl.Wishbone(?!.*tie)"),
        ({"mo": None}, "nothing drives mo_gnt.* rtl.Obi(?!.*tie)"),
        ({"mh": None}, "nothing drives mh_hready.* rtl.Ahb(?!.*tie)"),
        ({"mb": None}, "nothing drives mb_waitrequest.* rtl.Avalon(?!.*tie)"),
        (
            {"mv": rtl.Wishbone(ports={"adr": "mc_adr"})},
            "3 ports packed .* 32 bits of mc_adr cannot be divided",
        ),
        ({"mc": rtl.Wishbone(ports={"adr": "finished"})}, "whether finished counts bytes or words"),
    ],
)
def test_a_wrong_binding_says_what_is_wrong(changed, message):
    with pytest.raises(TargetError, match=message):
        design(**changed).build()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda device: device.step(1.5), "cannot run for 1.5 cycles"),
        (lambda device: device.start.pulse(-1), "cannot run for -1 cycles"),
        (lambda device: device.sc.write(4.0, 1), "address on sc is a whole number, not 4.0"),
        (lambda device: device.sc.read(0, -1, np.int32), "must state every size"),
        (lambda device: device.mc.allocate((2, -1), np.int32), "must state every size"),
        (lambda device: device.mc.map(WORDS).write(WORDS), "read-only, since it came from map"),
        (lambda device: device.mc.allocate(4, np.int32).write(7), "up to 4 of int32, not a single number"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, message):
    with pytest.raises(TargetError, match=message), built().simulate() as device:
        call(device)


def test_calls_for_a_memory_on_a_slave_say_that_the_direction_is_wrong():
    with built().simulate() as device:
        with pytest.raises(TargetError, match="direction of sc is wrong: protocols is the slave"):
            device.sc.map(WORDS)
        with pytest.raises(TargetError, match="ports of sv are 0 to 1, not 2"):
            device.sv[2]
