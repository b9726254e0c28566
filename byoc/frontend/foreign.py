"""Tell which format a model's file has. Say what any other file is, and what to do with it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from byoc.errors import ModelError
from byoc.files import PathName, has_mark
from byoc.frontend import limits


@dataclass(frozen=True)
class FileFormat:
    name: str
    suffix: str
    mark: bytes
    """A regular expression that matches the start of every such file."""
    lack: str
    """What to say of a file that is of no known kind."""


TFLITE = FileFormat(
    "a TFLite model", ".tflite", rb".{4}TFL3", "it lacks the mark TFL3 that every .tflite file has"
)
# An ONNX file begins with the version of its format, and then with any of a model's other fields.
ONNX = FileFormat(
    "an ONNX model",
    ".onnx",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]",
    "it does not begin as .onnx files do",
)
FORMATS = (TFLITE, ONNX)

_FROM_KERAS = (
    "convert it with tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(PATH)).convert()"
)
_FROM_PYTORCH = "export the network as .tflite with litert-torch, or as .onnx with torch.onnx.export"
_UNPACK = "unpack it and give the .tflite or .onnx file inside"
_FROM_SAVED_MODEL = "convert it with tf.lite.TFLiteConverter.from_saved_model(FOLDER).convert()"
_FROM_C = "give the .tflite file that it was made from"

# Each pattern is matched at the start of the file. The first that fits wins.
_KINDS = (
    (rb"\Z", "empty", "download or export it again"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the model itself with `git lfs pull`"),
    (
        rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml|!--)",
        "a web page",
        "download the raw file that it links to",
    ),
    (rb"\x89HDF", "a Keras HDF5 file", _FROM_KERAS),
    (rb"PK\x03\x04.*(metadata\.json.*config\.json|model\.weights\.h5)", "a Keras file", _FROM_KERAS),
    (rb"PK\x03\x04.*data\.pkl|\x80\x02\x8a\x0a", "a PyTorch file", _FROM_PYTORCH),
    (rb"PK\x03\x04.*\.npy|\x93NUMPY", "a NumPy file", "give the model first, and then its inputs"),
    (rb"PK\x03\x04.{26}program\.json", "a saved program", "open it with byoc.load_program"),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar", "an archive", _UNPACK),
    (rb"\x08\x01\x12.*(serve|StatefulPartitionedCall)", "a TensorFlow SavedModel", _FROM_SAVED_MODEL),
    *((each.mark, each.name, "open its file with byoc.load") for each in FORMATS),
    (rb".{4}ORTM", "in ONNX Runtime's own format", "give the .onnx file that it was made from"),
    (rb".{4}\0{4}\{\"", "a safetensors file, which holds weights alone", _FROM_PYTORCH),
    (
        rb"\xff\xd8\xff|\x89PNG|BM.{4}\0{4}|RIFF.{4}WEBP",
        "a photo",
        "give the model first, and then its inputs",
    ),
    (rb".*0x54,\s*0x46,\s*0x4[cC],\s*0x33", "a model written out as a C array", _FROM_C),
)
_HEAD_BYTES = 4096


def format_of(path: Path) -> FileFormat:
    """The format that a file's first bytes show, or else the one that its name suggests."""
    is_file = os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
    marked = (each for each in FORMATS if is_file and has_mark(path, each.mark))
    return next(marked, ONNX if path.suffix.lower() == ONNX.suffix else TFLITE)


def read_model_file(path: PathName, expected: FileFormat) -> bytes:
    """A model's bytes. A file of another kind, or one that is too large, is refused before it is read."""
    if os.path.isdir(path):  # noqa: PTH112
        if Path(path, "saved_model.pb").exists():
            raise ModelError(
                f"{path} is not {expected.name}: it is a TensorFlow SavedModel; {_FROM_SAVED_MODEL}"
            )
        raise ModelError(f"{path} is a folder; give a .tflite or .onnx file")
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_content(file.peek(_HEAD_BYTES), str(path), expected, size)
            # With its size given, the file is read without a second copy. A pipe has none.
            return file.read(size or -1)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}") from error


def check_content(content: bytes, name: str, expected: FileFormat, size: int = 0) -> None:
    """Refuse bytes that are not in the expected format. If they only begin a file, `size` is its size."""
    head, size = content[:_HEAD_BYTES], max(size, len(content))
    if not re.match(expected.mark, head, re.DOTALL):
        found = (f"it is {kind}; {way}" for mark, kind, way in _KINDS if re.match(mark, head, re.DOTALL))
        raise ModelError(f"{name} is not {expected.name}: {next(found, expected.lack)}")
    if size > limits.MOST_FILE_BYTES:
        raise ModelError(f"{name} has {size:,} bytes, past the limit of {limits.MOST_FILE_BYTES >> 30} GiB")
