"""The rarer shapes of the buses: packed ports, retries, a grant with no `rvalid`, and write responses."""

from functools import cache

import numpy as np
import pytest

from byoc import rtl
from tests.rtl.test_protocols import COPIED, WORDS, outcomes

pytestmark = pytest.mark.system


@cache
def built():
    buses = {
        **dict.fromkeys(["mh", "sh"], rtl.Ahb()),
        **dict.fromkeys(["ma", "sa", "avs"], rtl.Avalon()),
        **dict.fromkeys(["mg", "sg"], rtl.Obi()),
        **dict.fromkeys(["start", "done", "irq", "mg_done", "responses", "refusals"], rtl.Pin()),
        "avm": rtl.Avalon(bus_errors=True),
        "wb": rtl.Wishbone(),
        "s_axil": rtl.AxiLite(),
        "m_axi": rtl.AxiMemory(read_latency=20, write_latency=10),
    }
    sources = [f"designs/{name}.sv" for name in ("variants", "protocols", "dma")]
    return rtl.Design(sources, top="variants", buses=buses, watchdog=2000).build()


def start_masters(device, which):
    """Gives the buffers that the copying masters write."""
    memories = device.mh, device.ma, device.mg
    for memory in memories:
        memory.map(WORDS, address=0x100)
    results = [memory.allocate(17, np.uint32, address=0x200) for memory in memories]
    device.start.set(which)
    device.step()
    device.start.set(0)
    return results


@pytest.mark.parametrize("which", [0b01, 0b10, 0b11])
def test_packed_ahb_and_avalon_masters_work_alone_and_together(which):
    def copy(device):
        *results, _ = start_masters(device, which)
        device.done.wait(which)
        assert device.mh.bytes_read == device.ma.bytes_read == 17 * 4 * which.bit_count()
        return all(result.array.tolist() == COPIED for result in results)

    assert outcomes(built(), copy) == {"right"}


def test_packed_axi_ports_make_two_copies_at_once():
    def copy(device):
        sources = [device.m_axi.map(np.arange(400, dtype=np.int32) * (port + 1)) for port in range(2)]
        copies = [device.m_axi.allocate(400, np.int32) for _ in sources]
        for port in range(2):
            device.s_axil[port].write(0, [sources[port].address, copies[port].address, 100, 0b11])
        device.irq.wait(0b11)
        return [each.array.tolist() for each in copies] == [each.array.tolist() for each in sources]

    assert outcomes(built(), copy) == {"right"}


def test_each_slave_keeps_its_own_words():
    def store_and_load(device):
        slaves = [device.sh[0], device.sh[1], device.sa[0], device.sa[1], device.wb, device.sg, device.avs]
        for offset, slave in enumerate(slaves):
            slave.write(0, WORDS + offset)
        return all(
            np.array_equal(slave.read(0, 17, np.uint32), WORDS + offset)
            for offset, slave in enumerate(slaves)
        )

    assert outcomes(built(), store_and_load) == {"right"}


def test_a_retried_access_is_charged_its_cycles_but_its_bytes_only_once():
    with built().simulate() as device:
        device.wb.write(0, WORDS)
        # The refusal, a cycle of rest, and the acknowledge.
        assert (device.cycles, device.wb.bytes_read) == (3 * 17, 4 * 17)


def test_a_master_with_no_rvalid_gets_its_data_on_time_under_stalls():
    def copy(device):
        *_, result = start_masters(device, 0b01)
        device.mg_done.wait()
        return result.array.tolist() == COPIED

    assert outcomes(built(), copy) == {"right"}


@pytest.mark.parametrize(("words", "refusals"), [(12, 0), (11, 1), (5, 2)])
def test_each_avalon_burst_gets_one_response_that_tells_of_any_refused_beat(words, refusals):
    def write(device):
        result = device.avm.allocate(words, np.uint32, address=0x200)
        start_masters(device, 0b01)
        device.responses.wait(3)
        device.step(100)
        answers = device.responses.get(), device.refusals.get()
        return answers == (3, refusals) and result.array.tolist() == list(range(12, 0, -1))[:words]

    assert outcomes(built(), write) == {"right"}


def test_an_avalon_slave_s_refusal_of_a_write_raises():
    message = "avs answered a write to 0x3f with avs_response = 2"
    with pytest.raises(rtl.SimulationError, match=message), built().simulate() as device:
        device.avs.write(61, [1, 2, 3])
