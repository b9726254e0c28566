"""Each design puts out 1 until its files change, and 2 afterwards. No cache may keep the 1."""

import json
import shutil
from pathlib import Path

import pytest

from byoc import rtl
from byoc.explore import run_yosys
from byoc.rtl.building import builds


def top(body):
    return f"module top #(N = 8) (output [7:0] y);\n{body}\nendmodule\n"


def includes(name):
    return top(f"`include {name}\nassign y = K;")


def rom(name):
    return top(f"logic [7:0] rom[2]; initial $readmemh({name}, rom); assign y = rom[0];")


def case(files, change, **options):
    return {"top.f": "top.sv"} | files, change, options


ONE, TWO = "localparam K = 1;", "localparam K = 2;"
CORE_1, CORE_2 = (f"module core (output [7:0] y); assign y = {value}; endmodule" for value in (1, 2))
USES_CORE = top("core core (y);")
LIBRARIES = {"top.sv": USES_CORE, "top.f": "-y a\n-y b\ntop.sv"}

FOR_BOTH_TOOLS = {
    "include": case({"top.sv": includes('"k.h"'), "b/k.h": ONE}, {"a/k.h": TWO}, includes=["a", "b"]),
    "include in a subfolder": case(
        {"top.sv": includes('"c/k.h"'), "b/c/k.h": ONE}, {"a/c/k.h": TWO}, includes=["a", "b"]
    ),
    "include from above": case(
        {"top.sv": includes('"../k.h"'), "b/c/x": "", "a/c/x": "", "b/k.h": ONE},
        {"a/k.h": TWO},
        includes=["a/c", "b/c"],
    ),
    "include beside the source": case(
        {"top.sv": includes('"k.h"'), "k.h": ONE}, {"a/k.h": TWO}, includes="a"
    ),
    "include named by a macro": case(
        {"top.sv": '`define FILE(x) `"x.h`"\n' + includes("`FILE(k)"), "b/k.h": ONE},
        {"a/k.h": TWO},
        includes=["a", "b"],
    ),
    "include through a link": case(
        {"top.sv": includes('"c/x.h"'), "c/x.h": '`include "k.h"', "c/k.h": Path("../1"), "1": ONE, "2": TWO},
        {"c/k.h": Path("../2")},
    ),
    "library": case(LIBRARIES | {"b/core.v": CORE_1}, {"a/core.v": CORE_2}),
    "library, by another extension": case(LIBRARIES | {"b/core.v": CORE_1}, {"a/core.sv": CORE_2}),
    "library behind the source's folder": case(LIBRARIES | {"b/core.v": CORE_1}, {"core.sv": CORE_2}),
    "unlisted module": case({"top.sv": USES_CORE, "core.sv": CORE_1}, {"core.sv": CORE_2}),
    "module named by a macro": case(
        {"top.sv": "`define UNIT(x) co``x\n" + top("`UNIT(re) unit (y);"), "core.v": CORE_1},
        {"core.v": CORE_2},
    ),
    "listed file with a namesake": case(
        {"top.sv": top("assign y = 1;"), "a/top.sv": top("assign y = 3;")},
        {"top.sv": top("assign y = 2;")},
        includes="a",
    ),
    "formatted memory": case({"top.sv": rom('$sformatf("k%0d.hex", N)'), "k8.hex": "1 0"}, {"k8.hex": "2 0"}),
    "joined memory": case(
        {"top.sv": 'localparam A = "rom", B = "bank";\n' + rom('{A, "s/", B, "0"}'), "roms/bank0": "1 0"},
        {"roms/bank0": "2 0"},
    ),
}
FOR_VERILATOR = {
    "extension": case(LIBRARIES | {"b/core.sv": CORE_1}, {"b/core.v": CORE_2}),
    "+libext": case(LIBRARIES | {"b/core.v": CORE_1}, {"a/core.vg": CORE_2}, flags="+libext+.vg"),
    "folders in flags": case(
        {"top.sv": USES_CORE, "b/core.v": CORE_1}, {"a/core.v": CORE_2}, flags=["-y", "a", "+incdir+b"]
    ),
    "folders in a file of flags": case(
        {"top.sv": USES_CORE, "b/core.v": CORE_1, "c/flags": "-I../a // mine\n-I../b"},
        {"a/core.v": CORE_2},
        flags=["-F", "c/flags"],
    ),
    "file of flags": case(
        {"top.sv": top("assign y = `K;"), "flags": "-DK=1"}, {"flags": "-DK=2"}, flags=["-f", "flags"]
    ),
    "variable in a file of flags": case(
        {"top.sv": USES_CORE, "a/core.v": CORE_1, "b/core.v": CORE_2, "flags": "-y $(WHICH)", "$WHICH": "a"},
        {"$WHICH": "b"},
        flags=["-f", "flags"],
    ),
    "`line": case({"top.sv": '`line 1 "gone.v" 0\n' + includes('"k.h"'), "k.h": ONE}, {"k.h": TWO}),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Makes files, links and, for a name with $, environment variables."""
    for folder in "ab":
        (tmp_path / "rtl" / folder).mkdir(parents=True)

    def write(files):
        for name, content in files.items():
            path = tmp_path / "rtl" / name
            path.parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if name.startswith("$"):
                monkeypatch.setenv(name[1:], content)
            elif isinstance(content, Path):
                path.symlink_to(content)
            else:
                path.write_text(content + "\n")
        return tmp_path / "rtl"

    return write


def design(root, options):
    return rtl.Design("top.f", root=root, buses={"y": rtl.Pin()}, **options)


ALL = FOR_BOTH_TOOLS | FOR_VERILATOR


@pytest.mark.parametrize(("files", "change", "options"), ALL.values(), ids=ALL)
def test_the_build_and_the_fingerprint_follow_a_change(write, monkeypatch, files, change, options):
    def simulated():
        with design(root, options).build().simulate() as device:
            return device.y.get()

    root = write(files)
    before = design(root, options).fingerprint()
    assert simulated() == 1
    with monkeypatch.context() as patch:
        patch.setattr(builds, "verilate", None)
        write({"notes.txt": "", "top.vcd": "", "core.py": ""})
        assert simulated() == 1
    copy = shutil.copytree(root, root.with_name("copy"), symlinks=True)
    assert design(copy, options).fingerprint() == before
    write(change)
    assert simulated() == 2
    assert design(root, options).fingerprint() != before


@pytest.mark.parametrize(("files", "change", "options"), FOR_BOTH_TOOLS.values(), ids=FOR_BOTH_TOOLS)
def test_yosys_s_result_follows_a_change(write, files, change, options):
    def synthesized(root):
        folder = run_yosys(design(root, options), ["memory", "opt", "write_json {out}/netlist.json"])
        bits = json.loads((folder / "netlist.json").read_bytes())["modules"]["top"]["ports"]["y"]["bits"]
        return int("".join(reversed(bits)), 2)

    assert synthesized(write(files)) == 1
    assert synthesized(write(change)) == 2


def test_the_order_of_the_folders_is_in_the_fingerprint(write):
    root = write({"top.f": "top.sv", "top.sv": includes('"k.h"'), "a/k.h": ONE, "b/k.h": TWO})
    assert len({design(root, {"includes": list(order)}).fingerprint() for order in ("ab", "ba")}) == 2


def test_a_memory_in_a_folder_that_a_parameter_names_is_in_the_fingerprint(write, tmp_path):
    text = rom('{FOLDER, "/k.hex"}').replace("N = 8", 'FOLDER = ""')
    root, options = write({"top.f": "top.sv", "top.sv": text}), {"parameters": {"FOLDER": tmp_path}}
    before = design(root, options).fingerprint()
    (tmp_path / "k.hex").write_text("1")
    assert design(root, options).fingerprint() != before
