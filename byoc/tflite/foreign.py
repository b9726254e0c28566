"""Say what a file is when it is not a TFLite model, and what to do with it."""

import re

_FROM_KERAS = (
    "convert it with tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(PATH)).convert()"
)
_FROM_PYTORCH = "export the network as .tflite with litert-torch (once called ai-edge-torch)"
_UNPACK = "unpack it and give the .tflite file inside"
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
    (
        rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]",
        "an ONNX model",
        "convert it to .tflite, as with onnx2tf",
    ),
    (rb".{4}\0{4}\{\"", "a safetensors file, which holds weights alone", _FROM_PYTORCH),
    (
        rb"\xff\xd8\xff|\x89PNG|BM.{4}\0{4}|RIFF.{4}WEBP",
        "a photo",
        "give the model first, and then its inputs",
    ),
    (rb".*0x54,\s*0x46,\s*0x4[cC],\s*0x33", "a model written out as a C array", _FROM_C),
)
HEAD_BYTES = 4096


def is_model(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def describe_foreign(head: bytes) -> str:
    """What follows a file's name in the refusal, from its first bytes."""
    for pattern, kind, way_forward in _KINDS:
        if re.match(pattern, head[:HEAD_BYTES], re.DOTALL):
            return f"is not a TFLite model: it is {kind}; {way_forward}"
    return "is not a TFLite model: it lacks the mark TFL3 that every .tflite file has"


def describe_folder(is_saved_model: bool) -> str:
    if is_saved_model:
        return f"is not a TFLite model: it is a TensorFlow SavedModel; {_FROM_SAVED_MODEL}"
    return "is a folder; give a .tflite file"
