import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from byoc import rtl
from byoc.errors import TargetError
from tests.support import random_array


def loop(fault=0, source=None, sink=None):
    buses = {
        "source": rtl.Stream("s_axis", **source or {}),
        "sink": rtl.Stream("m_axis_", **sink or {}),
        "tally": rtl.Stream(),
        "odd": rtl.Stream(bits={"lanes": 9}),
        "odd_out": rtl.Stream(bits=13),
    }
    return rtl.Design("designs/loop.sv", buses=buses, tie={"fault": fault}, watchdog=1000).build().simulate()


@given(
    st.sampled_from(["int8", "uint16", "int32", "int64", "float32"]),
    st.lists(st.integers(1, 70), min_size=1, max_size=4),
    st.sampled_from([0, 0.5]),
    st.integers(0, 99),
)
def test_packets_come_back_whole(dtype, lengths, stalls, seed):
    packets = [random_array(np.random.default_rng(seed), dtype, length) for length in lengths]
    with rtl.conditions(stalls=stalls, random_state=True, seed=seed), loop() as device:
        for packet in packets:
            device.source.send(packet)
        # tkeep drops the padding, so that all packets arrive as one array.
        joined = device.sink.receive(sum(lengths), dtype)
        beats = device.tally.receive(len(packets), np.uint8)
    np.testing.assert_array_equal(joined, np.concatenate(packets), strict=True)
    assert beats.tolist() == [-(-packet.nbytes // 8) for packet in packets]


def echo(device, data, **ports):
    device.source.send(data, **ports)
    device.tally.receive(1, np.uint8)
    return device.sink.receive(data.shape, data.dtype)


@pytest.mark.parametrize(
    ("unit", "shape"), [((), (9,)), ((3,), (50, 3)), ((5,), (2, 5)), ((2, 1), (7, 2, 9))]
)
def test_a_broadcast_array_is_sent_as_if_it_were_written_out(unit, shape):
    data = np.broadcast_to(random_array(np.random.default_rng(0), "int16", unit), shape)
    with loop() as device:
        np.testing.assert_array_equal(echo(device, data), data)


def test_an_array_may_change_once_it_is_sent():
    data = np.arange(4)
    with loop() as device:
        device.source.send(data)
        data[:] = 0
        assert device.sink.receive(4, np.int64).tolist() == [0, 1, 2, 3]
        device.tally.receive(1, np.uint8)


def test_a_side_band_goes_with_each_beat():
    with loop() as device:
        echo(device, np.arange(3), user=[7, 8, 9])
        assert device.sink.receive(3, np.uint8, port="user").tolist() == [7, 8, 9]


@pytest.mark.parametrize("count", [1, 3, 100])
def test_elements_of_any_width_and_unpacked_arrays(count):
    lanes = np.random.default_rng(0).integers(-256, 256, count).astype(np.int16)
    with loop() as device:
        device.odd.send(lanes=lanes, scale=-7)
        np.testing.assert_array_equal(device.odd_out.receive(count, np.int16), lanes * -7)


def test_words_can_be_made_of_fields():
    with loop() as device:
        device.odd.send(lanes=rtl.concat(([3, -3], 9), (2, 9), (-1, 9)), scale=[1, 2])
        assert device.odd_out.receive(6, np.int32).tolist() == [-1, 2, 3, -2, 4, -6]


@pytest.mark.parametrize(
    ("settings", "cycles"),
    [
        ({}, 101),
        ({"source": {"latency": 30}}, 131),
        ({"sink": {"latency": 30}}, 131),
        ({"source": {"bytes_per_cycle": 4.5}}, 201),
        ({"sink": {"bytes_per_cycle": 1}}, 900),
    ],
)
def test_bandwidth_and_latency(settings, cycles):
    with loop(**settings) as device:
        echo(device, np.arange(100))
        assert device.cycles == cycles
        assert device.source.bytes_read == device.sink.bytes_written == 900


def test_a_repeat_block_gives_a_row_for_each_pass():
    rows = np.arange(30, dtype=np.int16).reshape(6, 5)
    with loop() as device:
        with device.repeat(6) as results:
            device.source.send(rows)
            device.sink.receive(5, np.int16)
            device.tally.receive((), np.uint8)
        np.testing.assert_array_equal(results[0], rows)
        assert results[1].tolist() == [2] * 6


@pytest.mark.parametrize(
    ("fault", "stalls", "message"),
    [
        (1, 0.5, "broken handshake: M_AXIS_TDATA changed while M_AXIS_TREADY was low"),
        (3, 0.5, "broken handshake: M_AXIS_TVALID fell while M_AXIS_TREADY was low"),
        (2, 0, "M_AXIS_TVALID gave 16 more beats than the driver received"),
    ],
)
def test_a_broken_stream_is_named(fault, stalls, message):
    with (
        pytest.raises(rtl.SimulationError, match=message),
        rtl.conditions(stalls=stalls),
        loop(fault) as device,
    ):
        echo(device, np.arange(50))


def test_a_hang_names_the_port_that_waits():
    message = "sink waits for M_AXIS_TVALID, with 2 of 3 beats received; source has had all its 2 beats taken"
    with pytest.raises(rtl.SimulationError, match=message), loop() as device:
        device.source.send(np.arange(2))
        device.sink.receive(3, np.int64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda device: device.odd.send(lanes=[1]), "odd.send also needs scale="),
        (lambda device: device.odd.send(lanes=[1], scale=[1, 2]), "lanes has 1, scale has 2"),
        (
            lambda device: device.odd.send(lanes=[512], scale=1),
            "512 does not fit the 9 bits that i_odd_lanes",
        ),
        (lambda device: device.source.send([1], colour=1), "no data port colour; it has data, user"),
        (lambda device: device.sink.send([1]), "a stream out of the design, which has receive but no send"),
        (lambda device: device.snik, "loop has no bus snik; it has source, sink"),
    ],
)
def test_a_driver_that_is_wrong_is_told_why(call, message):
    with pytest.raises(TargetError, match=message), loop() as device:
        call(device)


def test_a_device_is_of_no_use_after_its_block():
    with loop() as device:
        pass
    with pytest.raises(TargetError, match="the simulation of loop has ended"):
        device.step()
