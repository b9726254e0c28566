import pytest

from byoc import cache, rtl
from byoc.explore import sweep
from tests.support.sweeps import small_model, write_adder


def test_only_a_change_to_the_rtl_makes_a_new_design_or_a_stale_point(tmp_path):
    target = write_adder(tmp_path / "my adder")

    def run(**options):
        return sweep(small_model(), target, {"bandwidth": [2, 16]}, jobs=1, **options)

    slow, fast = run(fresh=True)
    assert slow.targets[0].rtl == fast.targets[0].rtl
    assert slow.cycles > 4 * fast.cycles and slow.compute_cycles == fast.compute_cycles
    assert slow.targets[0].assumptions["a.bytes_per_cycle"] == 2 and run(resume=True).reused == 2

    # An include file turns the adder into one that is wrong.
    verilog = target.parent / "rtl" / "vadd.sv"
    (target.parent / "rtl" / "mark.svh").write_text("`define PLUS -\n")
    verilog.write_text(verilog.read_text().replace("] + b_", "] `PLUS b_"))
    wrong = run(resume=True)
    assert wrong.reused == 0 and all("on adder differs from the CPU" in point.reason for point in wrong)


@pytest.mark.system
def test_parameters_that_leave_the_rtl_alone_share_one_build(tmp_path, monkeypatch):
    rtl.tool("verilator")
    (tmp_path / "tools").symlink_to(cache.root() / "tools")
    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    found = sweep(small_model(), write_adder(tmp_path / "adder"), {"lanes": [1, 2], "bandwidth": [1, 2, 4]})
    assert all(point.verified for point in found) and len(list(tmp_path.glob("builds/*/model.so"))) == 2
