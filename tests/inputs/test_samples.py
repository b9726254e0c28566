import numpy as np
import pytest

from byoc.errors import InputError
from byoc.inputs import read_samples, save_outputs, seeded_inputs
from byoc.ir import Graph, TensorType, Value

A, B = np.array([[1, 2]], np.int32), np.array([[3, 4]], np.int32)


def model(*names):
    values = tuple(Value(TensorType("int32", (1, 2)), name) for name in names)
    return Graph(values, (), values)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "many/deeper").mkdir(parents=True)
    for name, array in {"a": A, "b": B, "x=1": A, "many/1": A, "many/deeper/2": B, "many/._1": A}.items():
        np.save(name, array)
    (tmp_path / "many/notes.txt").touch()
    np.savez("named", y=B, x=A)
    np.savez("ordered", A, B)
    np.savez("misnamed", x=A, z=B)


@pytest.mark.parametrize(
    ("names", "arguments", "expected"),
    [
        ("xy", "a.npy b.npy", [[A, B]]),
        ("xy", "y=b.npy x=a.npy", [[A, B]]),
        ("xy", "b.npy x=a.npy", [[A, B]]),
        ("xy", "named.npz ordered.npz ordered.npz", [[A, B]] * 3),
        ("xy", "named.npz ordered.npz", [[A, B]] * 2),
        ("xy", "many b.npy", [[A, B], [B, B]]),
        ("x", "b.npy many", [[B], [A], [B]]),
        ("x", "x=1.npy", [[A]]),
        ("y", "named.npz", [[B]]),
    ],
)
def test_files_fill_inputs(names, arguments, expected):
    samples = read_samples(model(*names), arguments.split())
    np.testing.assert_array_equal([sample.arrays for sample in samples], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy", r'got 1 input\(s\), but the model takes 2: "x" \(int32 \[1, 2\]\)'),
        ("x=a.npy x=b.npy", "given twice"),
        ("z=a.npy b.npy", 'no inputs are called "z"'),
        ("misnamed.npz", 'holds "x", "z", but the model takes'),
        ("a.npy gone.npy", "cannot read gone.npy: No such file"),
    ],
)
def test_files_that_do_not_fill_the_inputs_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        list(read_samples(model("x", "y"), arguments.split()))


def test_a_folder_says_what_it_left_out():
    assert "notes.txt" in read_samples(model("x"), ["many"]).notes[0]


@pytest.mark.parametrize("array", [A.astype(">i4"), A[0], np.asfortranarray(A)])
def test_other_storage_of_the_same_numbers_is_read(array):
    np.save("c", array)
    np.testing.assert_array_equal(read_samples(model("x"), ["c.npy"])[0].arrays[0], A, strict=True)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (A + 0.5, r"takes int32 \[1, 2\], but c.npy is float64 \[1, 2\]; save it as int32"),
        (A.T, r"is int32 \[2, 1\]"),
        (A.astype(object), "pickled objects, which byoc never loads"),
    ],
)
def test_nothing_is_cast_or_unpickled(array, message):
    np.save("c", array)
    with pytest.raises(InputError, match=message):
        read_samples(model("x"), ["c.npy"])[0]


@pytest.mark.parametrize("name", ["a.npy", "named.npz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    content = (tmp_path / name).read_bytes()
    for length in range(0, len(content), 7):
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(InputError, match="damaged"):
            read_samples(model("x"), [name])[0]


def test_no_input_gives_seeded_data_and_says_so():
    (sample,) = read_samples(graph := model("x"))
    assert "seeded" in sample.notes[0]
    np.testing.assert_array_equal(sample.arrays, seeded_inputs(graph))


def test_every_output_is_saved_whatever_its_name():
    save_outputs("out.npz", ["file", "a/b:0", "file", ""], [A, B, B, A])
    with np.load("out.npz") as saved:
        assert list(saved) == ["file", "a/b:0", "file#2", "#3"]
        np.testing.assert_array_equal(list(saved.values()), [A, B, B, A])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(ValueError, match="Object arrays"):
        save_outputs("named.npz", ["x", "y"], [A, A.astype(object)])
    with pytest.raises(InputError, match=r"name a \.npz file"):
        save_outputs("a.npy", ["x", "y"], [A, B])
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before
