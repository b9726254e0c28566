import pytest

import byoc
from byoc import rtl
from byoc.errors import ToolError
from byoc.explore import run_yosys, sweep, synthesize
from tests.support.sweeps import read_csv, small_model

AWKWARD = """\
`timescale 1ns/1ps
`include "width.svh"
module unit import sizes::*; #(parameter int COUNT = 1, parameter string TABLE = "") (
  input logic clk, write, input logic [9:0] address, input logic [COUNT-1:0][`WIDTH-1:0] a, b,
  output logic [COUNT-1:0][2*`WIDTH-1:0] product, output logic [`WIDTH-1:0] word
);
  logic [`WIDTH-1:0] words[Depth];
  initial $readmemh(TABLE, words);
  always_ff @(posedge clk) begin
    for (int i = 0; i < COUNT; i++) product[i] <= #1 a[i] * b[i];
    if (write) words[address] <= a[0];
    else word <= words[address];
    if (write) $display("wrote %d", address);
    assert (!write || address != `NEVER) else $fatal(1, "not there");
  end
endmodule
"""


def test_cells_of_other_peoples_verilog_in_an_awkward_folder(tmp_path):
    folder = tmp_path / "my rtl; $HOME 'v2' #1"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc" / "width.svh").write_text("`define WIDTH 16\n")
    (folder / "sizes.sv").write_text("package sizes; localparam int Depth = 1024; endpackage\n")
    (folder / "unit.sv").write_text(AWKWARD)
    (folder / "my table.hex").write_text("beef\n" * 1024)
    parameters = {"COUNT": 3, "TABLE": "my table.hex"}
    design = rtl.Design(
        ["unit.sv", "sizes.sv"],
        top="unit",
        root=folder,
        includes="inc",
        parameters=parameters,
        defines={"NEVER": "10'd7 + 10'd1"},
    )
    made = synthesize(design)
    assert (made.area["dsps"], made.area["brams"], made.area["flip_flops"]) == (3, 1, 3 * 32)
    assert '"MULT18X18D"' in made.netlist.read_text()


def test_results_are_cached_until_the_verilog_changes(tmp_path):
    def cells(body):
        (tmp_path / "top.sv").write_text(
            f"module top(input [7:0] a, b, output [7:0] y);\n{body}\nendmodule\n"
        )
        file = run_yosys(rtl.Design("top.sv", root=tmp_path), ["tee -o {out}/cells.txt stat"]) / "cells.txt"
        return file.read_text(), file.stat().st_mtime_ns

    first = cells("assign y = a + b;")
    assert "$add" in first[0] and "$mul" in cells("assign y = a * b;")[0]
    assert cells("assign y = a + b;") == first
    with pytest.raises(ToolError, match=r"cannot synthesize top:(.|\n)*top\.sv:2:\d+: error: .*'c'"):
        cells("assign y = a + c;")


def test_area_of_vadd_grows_by_an_adder_a_lane(tmp_path):
    found = sweep(small_model(), "vadd", {"lanes": [1, 4]}, area=True, fresh=True, out=tmp_path)
    one, four = (synthesize(byoc.target("vadd", lanes=lanes).design()).area for lanes in (1, 4))
    assert [point.area for point in found] == [one, four] and found.tools["yosys"]
    assert four["flip_flops"] - one["flip_flops"] == 3 * 32 <= four["luts"] - one["luts"]
    rows = read_csv(tmp_path / "results.csv")
    assert list(rows[0])[6:11] == ["luts", "flip_flops", "dsps", "brams", "pareto"]
    assert [(row["luts"], row["pareto"]) for row in rows] == [
        (str(each["luts"]), "True") for each in (one, four)
    ]
    assert (tmp_path / "charts" / "area.svg").exists()
