"""`keep_on_cpu`"""

import json

import pytest

import byoc
from byoc import ops
from byoc.errors import InputError
from byoc.tflite import serialize_model
from tests.support import placement, run_like_interpreter
from tests.support.cli import run_cli
from tests.support.targets import python_target

LONG = "model/block_7/activation/Relu;model/block_7/normalization/FusedBatchNormV3"
NAMES = ["body", "head_1", "head_2", "x[0]", "x0", LONG]
TOY = python_target("toy", ops.add)()


def chain(names=NAMES):
    builder = ops.Builder()
    value = first = builder.input("data", [4], "int32")
    for name in names:
        value = ops.layers.add(value, first, name=name)
    return builder.build(value)


def on_cpu(rows):
    return [row.name for row in rows if not row.offloaded]


@pytest.mark.parametrize(
    ("wanted", "kept"),
    [("body", ["body"]), (["head*", "x0"], ["head_1", "head_2", "x0"]), (["x[0]"], ["x[0]"]), (["*"], NAMES)],
)
def test_layers_are_kept_by_name_or_glob(wanted, kept):
    program = run_like_interpreter(chain(), [TOY], keep_on_cpu=wanted)
    assert placement(program) == {name: "cpu" if name in kept else "toy" for name in NAMES}
    assert {row.reason for row in program.placement} - {None} == {"it is kept on the CPU by request"}
    assert byoc.explain(chain(), [TOY], keep_on_cpu=wanted) == program.placement


def test_the_short_name_that_a_table_shows_will_do():
    shown = byoc.compile(chain()).profile.columns()[0].cells[-1]
    assert shown != LONG and on_cpu(byoc.explain(chain(), [TOY], keep_on_cpu=shown)) == [LONG]


def test_a_name_that_fits_no_layer_is_refused():
    with pytest.raises(InputError, match='there is no layer "head" to keep on the CPU'):
        byoc.compile(chain(), [TOY], keep_on_cpu=["body", "head"])


def test_a_saved_program_remembers(tmp_path):
    byoc.compile(chain(), [TOY], keep_on_cpu=["x[0]", "head*"]).save(tmp_path / "net.byoc")
    assert on_cpu(byoc.load_program(tmp_path / "net.byoc", [TOY]).placement) == ["head_1", "head_2", "x[0]"]


def test_the_option_may_be_repeated(tmp_path, capsys):
    (model := tmp_path / "net.tflite").write_bytes(serialize_model(chain()))
    options = "-t", "vadd", "--keep-on-cpu", "body", "--keep-on-cpu", "head*", "--json"
    rows = json.loads(run_cli(capsys, "explain", model, *options).out)["layers"]
    assert [row["name"] for row in rows if "by request" in (row["reason"] or "")] == NAMES[:3]


@pytest.mark.system
def test_a_sweep_does_not_reuse_a_point_that_kept_other_layers():
    models = {"one": chain(["body", "head"]), "other": chain(["tail"])}
    for wanted, kept in [((), [[], []]), ("head", [["head"], []])]:
        results = byoc.sweep(models, "vadd", keep_on_cpu=wanted, jobs=1)
        assert [on_cpu(point.profile.layers) for point in results] == kept
