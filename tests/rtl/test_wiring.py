"""Binding by name, which needs no Verilog."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from byoc import rtl
from byoc.errors import TargetError
from byoc.rtl.building.ports import Port
from byoc.rtl.running.packing import Word


def wire(inputs, outputs="", **options):
    names = f"{inputs} {outputs}".split()
    ports = [Port(name, name in inputs.split(), 8 if name == "rdata" else 1) for name in names]
    return rtl.Design("designs/loop.sv", **options).wire(ports)


@pytest.mark.parametrize(
    "name", ["rst", "RESET", "rst_i", "i_rst", "sys_rst", "areset", "wb_rst_i", "ap_rst"]
)
def test_resets_that_are_active_high(name):
    assert "reset 0 1\n" in wire(name).description


@pytest.mark.parametrize(
    "name", ["rst_n", "rst_ni", "rstn_i", "ARESETn", "PRESETn", "nRST", "i_rst_n", "rst_b", "rstl"]
)
def test_resets_that_are_active_low(name):
    assert "reset 0 0\n" in wire(name).description


@pytest.mark.parametrize(
    ("name", "is_high"),
    [("rst_n_core", 0), ("resetn_sync", 0), ("rstn0", 0), ("rst_npu", 1), ("reset_now", 1)],
)
def test_a_reset_s_mark_may_be_within_its_name(name, is_high):
    assert f"reset 0 {is_high}\n" in wire(name, reset=name).description


@pytest.mark.parametrize(
    ("inputs", "outputs", "model", "ports"),
    [
        ("x_dout x_empty_n", "x_read", "source", "x_empty_n x_read x_dout"),
        ("x_full_n", "x_din x_write", "sink", "x_write x_full_n x_din"),
        ("x x_ap_vld", "x_ap_ack", "source", "x_ap_vld x_ap_ack x"),
        ("x_valid x_write", "x_read", "source", "x_valid x_write"),
    ],
)
def test_a_stream_knows_the_names_that_hls_gives(inputs, outputs, model, ports):
    bound = wire(inputs, outputs, buses={"x": rtl.Stream()}).bindings["x"]
    assert (bound.model, [port.name for port in bound.roles.values()]) == (model, ports.split())


@pytest.mark.parametrize(
    ("port", "named", "stands"),
    [("gnt", {}, 0), ("go", {"gnt": "go"}, 0), ("ready", {}, 1), ("go", {"ready": "go"}, 1)],
)
def test_a_grant_under_another_name_is_not_taken_for_an_answer(port, named, stands):
    bound = wire(f"{port} rdata", "req addr", buses={"x": rtl.Obi("", ports=named)}).bindings["x"]
    assert bound.settings["stands"] == stands


@pytest.mark.parametrize(
    ("inputs", "outputs", "bus", "message"),
    [
        ("HTRANS HADDR", "", rtl.Ahb(), 'right prefix, such as ""'),
        ("wbs_stb_i i_wb2_stb", "", rtl.Wishbone(), 'right prefix, such as "wbs" or "wb2"'),
        ("s_axis_TVALID", "", rtl.Stream(), 'right prefix, such as "s_axis"'),
        ("x_q", "x_addr x_we_n x_d", rtl.Sram(), "x_we_n is active low; give x active_low=True"),
        ("x HSEL HADDR HTRANS", "", rtl.Pin(), "HTRANS looks like part of a bus, .* rtl.Ahb$"),
        ("x dat_i ack_i", "", rtl.Pin(), "ack_i looks like part of a bus, .* rtl.Wishbone$"),
        ("x CK rst_n_sys", "", rtl.Pin(), 'clock="CK"; .* reset="rst_n_sys"; '),
        ("x_valid x_a", "", rtl.Stream(bits={"b": 4}), r"bits= of x .* data ports \(a\)"),
    ],
)
def test_ports_that_are_not_found_come_with_the_way_out(inputs, outputs, bus, message):
    with pytest.raises(TargetError, match=message):
        wire(inputs, outputs, buses={"x": bus})


@pytest.mark.parametrize(
    "wrong",
    [
        {"reset": 5},
        {"tie": ["a"]},
        {"tie": {"a": "1"}},
        {"parameters": ["N"]},
        {"defines": "N"},
        {"watchdog": None},
    ],
    ids=str,
)
def test_an_argument_of_the_wrong_kind_is_named(wrong):
    with pytest.raises(TargetError, match=f"^{next(iter(wrong))}"):
        wire("a", **wrong)


def test_two_clocks_are_not_guessed_between():
    with pytest.raises(TargetError, match="could be core_clk or bus_clk"):
        wire("core_clk bus_clk")
    assert "clock 0\nclock 1\n" in wire("core_clk bus_clk", clock=["core_clk", "bus_clk"]).description


def test_a_stream_leaves_the_ports_of_a_longer_prefix_and_of_a_pin():
    buses = {"a": rtl.Stream(), "a_hi": rtl.Stream(), "mode": rtl.Pin("a_mode")}
    bound = wire("a_valid a_data a_hi_valid a_hi_x a_mode a_clk", buses=buses).bindings
    assert (list(bound["a"].data), list(bound["a_hi"].data)) == (["data"], ["x"])


def test_streams_that_differ_only_in_direction_need_one_port_named():
    ports = "valid_i data_i ready_i", "valid_o data_o ready_o"
    with pytest.raises(TargetError, match="valid of x could be valid_i or valid_o; say which with ports="):
        wire(*ports, buses={"x": rtl.Stream("")})
    buses = {"x": rtl.Stream("", ports={"valid": "valid_i"}), "y": rtl.Stream("")}
    roles = wire(*ports, buses=buses).bindings["y"].roles
    assert [port.name for port in roles.values()] == ["valid_o", "ready_i", "data_o"]


@given(st.data(), st.integers(1, 64), st.integers(1, 9), st.integers(0, 7))
def test_packing_is_what_python_s_integers_give(data, bits, per_word, spare):
    values = data.draw(
        st.lists(st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), min_size=1, max_size=20)
    )
    width = bits * per_word + spare % bits
    layout = Word("port", width, bits).layout(np.int64)
    packed = layout.pack(np.array([values]), whole_words=True)
    for number, word in enumerate(packed.reshape(-1, layout.word_bytes)):
        lanes = values[number * per_word :][:per_word]
        expected = sum(value % 2**bits << bits * lane for lane, value in enumerate(lanes))
        assert int.from_bytes(word.tobytes(), "little") % 2**width == expected
    assert layout.unpack(packed, len(values))[0].tolist() == values


def test_a_width_that_fits_no_whole_number_of_elements_needs_their_width():
    with pytest.raises(TargetError, match="36 bits of port are no whole number of int16; give bits="):
        Word("port", 36).layout(np.int16)
