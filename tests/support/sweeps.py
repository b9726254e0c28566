"""Small models, a user's target file, and made-up results, for tests of sweeps and reports."""

import csv
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import byoc
from byoc.explore.analysis.points import ModelInfo, Point
from byoc.explore.sweeps.storage import SweepResults
from byoc.files import shipped
from byoc.runtime import LayerProfile, Profile, TargetInfo
from byoc.tflite import write_model
from tests.support import Network, random_inputs, toy_target

HOSTILE_NAMES = [
    "</title></text><script>window.broken=1</script>",
    '"><img src=x onerror="window.broken=1">',
    "=HYPERLINK(1);@SUM(1)",
    "\x1b[2J\x00\r\n\u202e$x^$ {{ 7*7 }} 漢字",
]


def small_model(seed=0, names=("narrow", "wide")):
    net = Network(seed=seed)
    tensor = net.data(1, 4, 4, 3, name="image")
    for index, name in enumerate(names):
        tensor = net.conv(tensor, 8 + 16 * index, name=name)
    return net.build(tensor)


def profile_of(graph, target):
    """What a plain run counts, which is what a sweep must report."""
    program = byoc.compile(graph, [target], threads=1)
    program.run(*random_inputs(graph))
    return program.profile


@dataclass
class Project:
    """A user's folder, which is the working one."""

    folder: Path
    model: Path
    target: Path
    log: Path

    def runs(self):
        """The lanes, process id and target file of each run that began."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [(int(lanes), int(pid), file) for lanes, pid, file in (line.split(" ", 2) for line in lines)]


@pytest.fixture
def project(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "sweep-cache"))
    folder = tmp_path / "my design"
    folder.mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(toy_target.__file__, folder / "target.py")
    write_model(small_model(), folder / "net.tflite")
    return Project(folder, folder / "net.tflite", folder / "target.py", tmp_path / "log")


_ADDER = """
from byoc import rtl
from byoc.accelerators.vadd import Vadd

class Adder(Vadd):
    bandwidth: float = 1000

    def design(self):
        buses = {**super().design().buses, "a": rtl.Stream(bytes_per_cycle=self.bandwidth)}
        return rtl.Design("rtl/vadd.sv", parameters={"LANES": self.lanes}, buses=buses)
"""


def write_adder(folder):
    """A user's copy of vadd, with an include file and a parameter that the Verilog does not see."""
    (folder / "rtl").mkdir(parents=True)
    (folder / "rtl" / "mark.svh").write_text("// first\n")
    (folder / "rtl" / "vadd.sv").write_text(
        '`include "mark.svh"\n' + shipped("hw", "vadd", "vadd.sv").read_text()
    )
    (folder / "target.py").write_text(_ADDER)
    return folder / "target.py"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def point(
    cycles,
    *,
    on_cpu=(),
    area=None,
    rtl=None,
    assumptions=None,
    model="net",
    peak=None,
    counters=None,
    **parameters,
):
    """Of a model whose layers "a" and "b" have 300 and 100 MACs."""
    totals = {"cycles": cycles, **(counters or {})}
    layers = [
        {
            "name": name,
            "op": "conv2d",
            "target": "cpu" if name in on_cpu else "toy",
            "reason": "too wide" if name in on_cpu else None,
            "macs": macs,
            "counters": totals if name == "a" else {},
        }
        for name, macs in (("a", 300), ("b", 100))
    ]
    target = TargetInfo("toy", parameters, peak, assumptions or {}, "f", rtl or repr(parameters))
    resources = area and dict(zip(("luts", "flip_flops", "dsps", "brams"), area, strict=True))
    profile = Profile(tuple(map(LayerProfile.from_dict, layers)), (target,), counters=totals)
    return Point(model, parameters, profile, verified=True, area=resources)


def results(*points, **fields):
    models = tuple(
        ModelInfo(name, f"hash of {name}", "arrays") for name in dict.fromkeys(p.model for p in points)
    )
    return SweepResults(points, tuple(points[0].parameters), models, {}, {}, **fields)
