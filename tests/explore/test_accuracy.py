"""Accuracy on scikit-learn's handwritten digits, against scikit-learn's own figures and LiteRT's outputs."""

import json
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import top_k_accuracy_score

import byoc
from byoc.explore import accuracy
from byoc.ops import layers
from byoc.quantize import quantize
from byoc.tflite import write_model
from tests.support.cli import run_cli
from tests.support.litert import litert_outputs

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
NARROW = """
import os
from byoc import ops
from byoc.backend import Pattern, Target, constant, op, parameter, value

class Narrow(Target):
    bits: int = parameter(2, "of each weight")
    wrong_at: int = parameter(-1, "a sum of pixels that it gets wrong")
    patterns = (Pattern("dense", op(ops.dense, value("x"), constant("w"))),)

    def lower(self, match):
        open(f"process{os.getpid()}", "w").close()
        return lambda given, meter: self.reference(match, given) + (given["x"].sum() + 8192 == self.wrong_at)

    def reference(self, match, given):
        narrow = given["w"] >> (8 - self.bits) << (8 - self.bits)
        return ops.dense.meaning(given["x"], narrow, **match.root.attrs)
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, (images, digits) = tmp_path_factory.mktemp("digits"), load_digits(return_X_y=True)
    trained = RidgeClassifier().fit(images[:1000], digits[:1000])
    builder, pixels = byoc.Builder(), images.astype(np.float32)[:, None]
    weights, bias = trained.coef_.astype(np.float32), trained.intercept_.astype(np.float32)
    graph = builder.build(layers.fully_connected(builder.input("x", (1, 64)), weights, bias, name="scores"))
    write_model(graph, folder / "float.tflite")
    write_model(quantize(graph, [[each] for each in pixels[:50]], io="float32"), folder / "int8.tflite")
    (folder / "labels.txt").write_text("\n".join(NAMES))
    (folder / "narrow.py").write_text(NARROW)
    for at in range(1500, 1700):
        (subfolder := folder / "digits" / NAMES[digits[at]].title()).mkdir(parents=True, exist_ok=True)
        np.save(subfolder / f"{at}.npy", pixels[at])
    return folder, pixels[1500:1700], digits[1500:1700], trained


@pytest.fixture
def digits(made, tmp_path, monkeypatch):
    shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return made[1:]


def report(capsys, model, *options):
    done = run_cli(capsys, "run", model, "digits", "--json", *options)
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_it_is_what_scikit_learn_measures(capsys, digits):
    pixels, right, trained = digits
    top_1, top_5 = (top_k_accuracy_score(right, trained.decision_function(pixels[:, 0]), k=k) for k in (1, 5))
    assert 0.7 < top_1 < top_5
    measured = report(capsys, "float.tflite", "--labels=labels.txt")["accuracy"]
    assert measured == {"output": "scores", "samples": 200, "top_1": top_1, "top_5": top_5, "tflite": None}
    text = run_cli(capsys, "run", "float.tflite", "digits", "--labels=labels.txt").out
    assert f"{top_1:.1%} ({round(top_1 * 200)})" in text
    assert "class" not in text


def test_workers_measure_a_narrow_multiplier_beside_tflite(capsys, digits, tmp_path, monkeypatch):
    pixels, right, _ = digits
    options = "int8.tflite", "--labels=labels.txt", "--target=narrow.py"
    alone = report(capsys, *options, "--threads=1")
    content = (tmp_path / "int8.tflite").read_bytes()
    in_litert = np.mean([litert_outputs(content, [each])[0].argmax() for each in pixels] == right)
    assert alone["accuracy"]["top_1"] + 0.1 < alone["accuracy"]["tflite"]["top_1"] == in_litert

    monkeypatch.setattr(accuracy, "SECONDS_WORTH_WORKERS", 0)
    assert report(capsys, *options, "--threads=2") == alone
    assert len(list(tmp_path.glob("process*"))) == 3


def test_a_sample_that_fails_in_a_worker_is_named(capsys, digits, monkeypatch):
    monkeypatch.setattr(accuracy, "SECONDS_WORTH_WORKERS", 0)
    np.save("digits/One/blank.npy", np.zeros((1, 64), np.float32))
    options = "--labels=labels.txt", "--target=narrow.py", "-p", "wrong_at=0", "--threads=2"
    done = run_cli(capsys, "run", "int8.tflite", "digits", *options)
    assert done.status == 1
    assert "byoc replay int8.tflite digits/One/blank.npy" in done.err


def test_subfolders_may_be_numbers_or_parts_of_labels(capsys, digits, tmp_path):
    expected = report(capsys, "float.tflite", "--labels=labels.txt")["accuracy"]
    lines = (f"n0000000{at} the {name}, {name}" for at, name in enumerate(NAMES))
    (tmp_path / "long.txt").write_text("\n".join(lines))
    (tmp_path / "digits/Two").rename("digits/n00000002")
    (tmp_path / "digits/Six").rename("digits/the_six")
    assert report(capsys, "float.tflite", "--labels=long.txt")["accuracy"] == expected

    (tmp_path / "digits/n00000002").rename("digits/Two")
    (tmp_path / "digits/the_six").rename("digits/Six")
    for at, name in enumerate(NAMES):
        (tmp_path / "digits" / name.title()).rename(f"digits/{at:02}")
    assert report(capsys, "float.tflite")["accuracy"] == expected


@pytest.mark.parametrize(
    ("stray", "message"),
    [("Ten/a.npy", 'subfolder "Ten" is neither'), ("a.npy", "a.npy lies in no subfolder")],
)
def test_other_folders_run_as_usual_and_say_why(capsys, digits, tmp_path, stray, message):
    (tmp_path / "digits" / stray).parent.mkdir(exist_ok=True)
    np.save(tmp_path / "digits" / stray, digits[0][0])
    done = run_cli(capsys, "run", "float.tflite", "digits", "--labels=labels.txt", "--top=1")
    assert message in done.err
    assert done.out.count(" class ") == 201


def test_a_model_with_state_starts_each_sample_afresh(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    builder = byoc.Builder()
    total = builder.state("total", np.zeros((1, 2), np.float32))
    builder.update(total, scores := layers.add(total, builder.input("x", (1, 2))))
    write_model(builder.build(scores), "sums.tflite")
    for name, votes in (("0", [9, 0]), ("1", [0, 1])):
        (tmp_path / "digits" / name).mkdir(parents=True)
        np.save(f"digits/{name}/a.npy", np.array([votes], np.float32))
    assert report(capsys, "sums.tflite")["accuracy"]["top_1"] == 1
