"""SystemVerilog interfaces as ports of the top module, which byoc wraps."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from byoc import rtl
from byoc.errors import TargetError
from byoc.explore.sweeps.synthesis import synthesize
from byoc.rtl.building.header import InterfacePort, read_header

HERE = Path(__file__).parent
PINS = {name: rtl.Pin(f"control_{name}") for name in ("mode", "op", "offsets", "beats")}
BUSES = {"a": rtl.Stream(), "b": rtl.Stream(), "sum": rtl.Stream(), **PINS, "seen": rtl.Pin("mode_o")}
WIDE = dict.fromkeys(["WIDTH", "a.WIDTH", "b.WIDTH", "sum.WIDTH"], 16)


def design(parameters=WIDE, root=HERE / "designs"):
    return rtl.Design("interfaces.sv", root=root, buses=BUSES, parameters=parameters)


def add(build):
    with build.simulate() as device:
        device.offsets.set(0x5000)  # control[2].offsets[1]
        device.op.set(1)  # control[1].op
        device.mode.set(0xAB00)
        device.a.send(np.int16([1000, 2000, 3000]))
        device.b.send(np.int16([1, 2, 3]))
        return device.sum.receive(3, np.int16).tolist(), device.beats.get(), device.seen.get()


def test_each_signal_becomes_a_port():
    assert add(design().build()) == ([-1006, -2007, -3008], 0x0703, 0xAB)


@pytest.mark.system
@pytest.mark.parametrize(
    ("own_ports", "clock", "count"), [("", None, 6), (", input clk", {"clk": 6, "p_aclk": 2}, 18)]
)
def test_an_interface_may_bring_its_own_clock(tmp_path, own_ports, clock, count):
    (tmp_path / "top.sv").write_text(f"""
        interface port_if (input aclk, aresetn); logic [7:0] count; endinterface
        module top (port_if p{own_ports});
          always_ff @(posedge p.aclk) p.count <= p.aresetn ? p.count + 1 : 0;
        endmodule
    """)
    made = rtl.Design(tmp_path / "top.sv", clock=clock, buses={"n": rtl.Pin("p_count")})
    with made.build().simulate() as device:
        device.step(6)
        assert device.n.get() == count


@pytest.mark.system
def test_buses_may_take_the_elements_of_an_array_one_by_one(tmp_path):
    (tmp_path / "top.sv").write_text("""
        interface axis_if; logic tvalid, tready; logic [7:0] tdata; endinterface
        module inverter (axis_if from, to);
          always_comb {to.tvalid, to.tdata, from.tready} = {from.tvalid, ~from.tdata, to.tready};
        endmodule
        module top (input clk, axis_if links[2]); inverter one (links[1], links[0]); endmodule
    """)
    buses = {"x": rtl.Stream("links_1"), "links_0": rtl.Stream()}
    with rtl.Design(tmp_path / "top.sv", buses=buses).build().simulate() as device:
        device.x.send(np.uint8([1, 2]))
        assert device.links_0.receive(2, np.uint8).tolist() == [254, 253]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"WIDTH": 16}, r'WIDTH is 16 in interfaces, but 8 in its interface a; .*"a.WIDTH": 16'),
        ({"c.WIDTH": 16}, "interfaces has no interface port c"),
    ],
)
def test_parameters_of_interfaces_are_not_guessed(parameters, message):
    with pytest.raises(TargetError, match=message):
        design(parameters).build()


def test_a_port_that_takes_any_interface_is_refused(tmp_path):
    (tmp_path / "top.sv").write_text("interface i; endinterface module top (interface p); endmodule")
    with pytest.raises(TargetError, match="port p of top takes any interface"):
        rtl.Design(tmp_path / "top.sv").build()


def test_a_header_is_split_only_at_its_own_commas():
    text = """module top_2 (i x); endmodule
        module automatic top import p::*; import q::a, q::b; #(S = ");(", T = f(1, 2))
        (input [f(1, 2):0] a, b, i . m c [N] , d, j_t e = {1, 2}, (* a, b *) i f); endmodule"""
    header = read_header(text, "top", ["i"])
    assert header.parameters == 'import p::*; import q::a, q::b; #(S = ");(", T = f(1, 2))'
    assert header.plain_ports == ["input [f(1, 2):0] a", "b", "j_t e"]
    assert header.interface_ports == [
        InterfacePort("c", "i", "m", "[N]"),
        InterfacePort("d", "i", "m", ""),
        InterfacePort("f", "i", None, ""),
    ]


@pytest.mark.system
def test_an_edit_to_an_interface_is_seen(tmp_path):
    file = Path(shutil.copy(HERE / "designs" / "interfaces.sv", tmp_path))
    design(root=tmp_path).build()
    file.write_text(file.read_text().replace("[7:0] beats", "[11:0] beats"))
    assert add(design(root=tmp_path).build())[1] == 0x007003


@pytest.mark.system
def test_waveforms_coverage_benches_and_synthesis_take_the_wrapped_design(tmp_path):
    with rtl.waveform(tmp_path / "a.vcd"), rtl.coverage() as coverage:
        add(design().build())
    assert "$scope module i_interfaces" in (tmp_path / "a.vcd").read_text()
    assert {file.name for file, _ in coverage.lines} == {"interfaces.sv"}
    assert rtl.run_bench(design(), HERE / "bench_interfaces.py") == ["adds"]
    # The sum and its valid, a count of beats, and the mode.
    assert synthesize(design()).area["flip_flops"] == 16 + 1 + 8 + 8
