import numpy as np
import pytest

from byoc.errors import InputError
from byoc.inputs import Labels, Prediction, class_count, output_labels, top_classes
from byoc.ir import Graph, Quantization, TensorType, Value

THOUSAND = [f"class{index}" for index in range(1000)]


@pytest.fixture
def fit(tmp_path):
    def fit(text, count):
        (tmp_path / "labels.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        value = Value(TensorType("float32", (1, count)))
        return output_labels(Graph((value,), (), (value,)), tmp_path / "labels.txt")[0]

    return fit


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog, wild\nété",
        "\ufeffcat\r\ndog, wild\r\nété\r\n\r\n \r\n",
        "cat \rdog, wild\t\rété\r",
        "0 cat\n1  dog, wild\n2\tété\n",
        "2: été\n\n0: cat\n1:dog, wild\n",
        "0,cat\n1,dog, wild\n2,été\n",
        'index,name\n"0","cat",\n,\n"1","dog, wild",\n2.0,été,\n',
        "{0: 'cat',\n 1: 'dog, wild',\n 2: 'été'}",
        'cat\n"dog, wild"\nété',
        "1. cat\n2. dog, wild\n3. été\n",
    ],
)
def test_label_files_as_people_save_them(fit, text):
    assert fit(text, 3).names == ("cat", "dog, wild", "été")


def test_numbers_place_labels_or_belong_to_them(fit):
    assert fit("0 cat\n2 dog", 3).names == ("cat", "", "dog")
    assert fit("0\n1\n2", 3).names == ("0", "1", "2")
    assert fit("1 euro\n2 euro\n5 euro", 3).names == ("1 euro", "2 euro", "5 euro")


def test_a_background_class_is_added_or_dropped_with_a_note(fit):
    added = fit("\n".join(THOUSAND), 1001)
    assert added.names == ("background", *THOUSAND)
    assert "1000 labels for 1001 classes" in added.notes[0]
    dropped = fit("\n".join(["background", *THOUSAND]), 1000)
    assert dropped.names == tuple(THOUSAND)
    assert '"background", is left out' in dropped.notes[0]


@pytest.mark.parametrize(
    ("lines", "count"),
    [([*THOUSAND, "other"], 1000), (["background", *THOUSAND[1:]], 1001), (["a", "b"], 3), ([], 3)],
)
def test_labels_that_could_be_shifted_are_refused(fit, lines, count):
    with pytest.raises(InputError, match=f"has {len(lines)} labels for {count} classes"):
        fit("\n".join(lines), count)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(fit, encoding):
    with pytest.raises(InputError, match="save them as UTF-8"):
        fit("été\ndog".encode(encoding), 2)


def test_labels_hold_no_terminal_escapes(fit):
    assert fit("\x1b[2Jcat\ndog", 2).names == ("[2Jcat", "dog")


def test_top_classes_have_real_scores_and_keep_ties_in_order():
    kind = TensorType("int8", (1, 3), Quantization(1 / 256, -128))
    assert top_classes(np.array([[-128, 0, 0]], np.int8), kind, Labels(("a", "b", "")), 2) == [
        [Prediction(1, 0.5, "b"), Prediction(2, 0.5, None)]
    ]


@pytest.mark.parametrize(
    ("shape", "count"), [((5,), 5), ((4, 5), 5), ((1, 1, 1, 5), 5), ((1, 17, 3), None), ((4, 1), None)]
)
def test_which_outputs_are_classes(shape, count):
    assert class_count(TensorType("float32", shape)) == count
