"""File lists as people write them, and sources that Verilator cannot take."""

import pytest

from byoc import rtl
from byoc.errors import TargetError, ToolError

ADDER = "module adder #(N = 1) (input [7:0] a, output [7:0] y); assign y = a + N; endmodule\n"


def design(folder, files, encoding="utf-8", **options):
    """The first file is the one listed, and the last is saved in the encoding."""
    for number, (name, text) in enumerate(files.items(), 1):
        (folder / name).write_text(text, encoding if number == len(files) else "utf-8")
    return rtl.Design(next(iter(files)), root=folder, **options)


@pytest.mark.parametrize("name", ["adder.f", "adder.F", "files.txt", "rtl.lst", "sim.vf", "filelist"])
@pytest.mark.parametrize("source", ["adder.sv", "adder.verilog", "adder"])
def test_a_list_and_a_source_may_have_any_suffix(tmp_path, name, source):
    made = design(tmp_path, {name: f"// the adder;\n--top-module adder\n{source}\n", source: ADDER})
    assert (made.top, made.files) == ("adder", (tmp_path / source,))


def test_a_module_with_the_name_of_the_list_comes_before_the_top_that_the_list_names(tmp_path):
    assert design(tmp_path, {"adder.f": "--top bench a.sv", "a.sv": ADDER}).top == "adder"


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("--timescale 1ns/10ps", ("--timescale", "1ns/10ps")),
        ("-timescale=1ns/10ps", ("--timescale", "1ns/10ps")),
        ("--unroll-count\n  1024 --timing", ("--unroll-count", "1024", "--timing")),
        ('-CFLAGS "-O2 -g" --x-assign unique', ("-CFLAGS", "-O2 -g", "--x-assign", "unique")),
        ("--cc --exe --build --Mdir . -o sim --prefix=Vmine -I . -D FAST", ()),
    ],
)
def test_options_in_a_list_keep_their_values(tmp_path, line, flags):
    made = design(tmp_path, {"adder.f": f"{line}\nadder.sv", "adder.sv": ADDER})
    assert (made.flags, made.files) == (flags, (tmp_path / "adder.sv",))


def test_a_missing_source_is_not_taken_for_the_value_of_an_option(tmp_path):
    with pytest.raises(TargetError, match=r"there is no source file .*gone\.sv"):
        design(tmp_path, {"adder.f": "--timing\ngone.sv"})


def test_a_list_for_verilator_builds_and_its_parameters_yield_to_the_design_s(tmp_path):
    files = {
        "adder.txt": "--Mdir . --cc --timescale 1us/1ns --unroll-count 9 -GN=5 adder.sv",
        "adder.sv": ADDER,
    }
    assert design(tmp_path, files).literals == {"N": "5"}
    made = design(tmp_path, files, parameters={"N": 7}, tie={"a": 1}, buses={"y": rtl.Pin()})
    with made.build().simulate() as device:
        assert device.y.get() == 8
    assert sorted(file.name for file in tmp_path.iterdir()) == sorted(files)


def using(module):
    return f"module top; {module} one (); endmodule"


@pytest.mark.parametrize(
    "files",
    [
        {"core.vhd": "entity core is end;"},
        {"top.f": "core.VHDL", "core.VHDL": "entity core is end;"},
        {"top.sv": using("core"), "core.vhd": "entity core is end;"},
    ],
)
def test_vhdl_is_named(tmp_path, files):
    with pytest.raises(TargetError, match=r"core\.\w+ is VHDL, .* `ghdl --synth"):
        design(tmp_path, files).build()


@pytest.mark.parametrize(
    "files",
    [
        {"adder.sv": ADDER},
        {"top.txt": "adder.sv"},
        {"top.sv": using("adder"), "adder.sv": ADDER},
        {"adder.sv": '`include "body.svh"', "body.svh": ADDER},
        {"top.sv": '`include "top.svh"\nmodule top; endmodule', "top.svh": "`define FAST"},
        {
            "top.sv": 'module top(output reg [7:0] m[1]); initial $readmemh("m.hex", m); endmodule',
            "m.hex": "1",
        },
    ],
)
def test_utf_16_is_named(tmp_path, files):
    with (
        pytest.raises((TargetError, rtl.SimulationError), match=f"{list(files)[-1]} is UTF-16.* as UTF-8"),
        design(tmp_path, files, "utf-16").build().simulate(),
    ):
        pass


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("DSP48E1", r"DSP48E1 is a primitive of AMD \(Xilinx\).* simulation model"),
        ("altsyncram", "altsyncram is a primitive of Intel"),
        ("SB_MAC16", "SB_MAC16 is a primitive of Lattice"),
        ("tc_clk_gating", "No source has the module tc_clk_gating. Add its file"),
    ],
)
def test_a_missing_module_is_named(tmp_path, module, message):
    with pytest.raises(ToolError, match=message) as caught:
        design(tmp_path, {"top.sv": using(module)}).build()
    assert "top.sv:1:" in str(caught.value)
    assert f"{module}.sv" not in str(caught.value)


@pytest.mark.parametrize("ports", ["go", ["valid", "go"], {"valid": 3}, {0: "go"}, {"valid": None}, None])
def test_ports_that_are_no_mapping_of_names(ports):
    with pytest.raises(TargetError, match="ports= maps the name of a signal to the name of a port"):
        rtl.Stream(ports=ports)


def test_ports_in_the_place_of_the_prefix():
    with pytest.raises(TargetError, match="first argument is the prefix"):
        rtl.Stream({"valid": "go"})
