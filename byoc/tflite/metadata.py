"""TFLite Metadata: each input's pixel scaling, and each output's labels in a zip at the file's end.

On a graph they are `metadata["pixels"]`, with a {"mean": [...], "std": [...]} or None for each
input, and `metadata["labels"]`, with the lines of a label file or None for each output.
"""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from byoc.ops.rules import require

NAME = "TFLITE_METADATA"
_MOST_LABEL_BYTES = 1 << 24

# Fields by their positions in metadata_schema.fbs, which no package on PyPI ships for all platforms.
_SUBGRAPHS = 3  # of ModelMetadata
_INPUTS, _OUTPUTS = 2, 3  # of SubGraphMetadata
_PROCESS_UNITS, _FILES = 4, 6  # of TensorMetadata
_UNIT_KIND, _UNIT, _NORMALIZATION = 0, 1, 1  # of ProcessUnit, and the kind that byoc reads
_MEAN, _STD = 0, 1  # of NormalizationOptions
_FILE_NAME, _FILE_KIND, _AXIS_LABELS = 0, 2, 2  # of AssociatedFile, and the kind that byoc reads


def _field(table: Table, position: int) -> int:
    return table.Offset(4 + 2 * position)


def _children(table: Table, position: int, most: int) -> list[Table]:
    offset = _field(table, position)
    count = min(table.VectorLen(offset), most) if offset else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * at)) for at in range(count)]


def _first_of_kind(tensor: Table, position: int, kind_position: int, kind: int) -> Table | None:
    for child in _children(tensor, position, most=64):
        if child.GetSlot(4 + 2 * kind_position, 0, number_types.Uint8Flags) == kind:
            return child
    return None


def read_metadata(buffer: bytes, content: bytes, place: int, inputs: int, outputs: int) -> dict[str, Any]:
    """What a buffer in the file `content` says of one subgraph, which has so many inputs and outputs."""
    metadata: dict[str, Any] = {}
    model = Table(buffer, int.from_bytes(buffer[:4], "little"))
    for subgraph in _children(model, _SUBGRAPHS, place + 1)[place:]:
        metadata["pixels"] = [_pixels(tensor) for tensor in _children(subgraph, _INPUTS, inputs)]
        files = [_label_file(tensor) for tensor in _children(subgraph, _OUTPUTS, outputs)]
        packed = _unpack(content, set(filter(None, files)))
        metadata["labels"] = [packed.get(name) for name in files]
    return {key: listed for key, listed in metadata.items() if any(listed)}


def _pixels(tensor: Table) -> dict[str, list[float]] | None:
    if (unit := _first_of_kind(tensor, _PROCESS_UNITS, _UNIT_KIND, _NORMALIZATION)) is None:
        return None
    options = Table(unit.Bytes, unit.Indirect(unit.Pos + _field(unit, _UNIT)))
    mean, std = (
        options.GetVectorAsNumpy(number_types.Float32Flags, _field(options, position))
        for position in (_MEAN, _STD)
    )
    is_for_photos = {len(mean), len(std)} <= {1, 3} and np.isfinite([*mean, *std]).all() and std.all()
    return {"mean": mean.tolist(), "std": std.tolist()} if is_for_photos else None


def _label_file(tensor: Table) -> str:
    file = _first_of_kind(tensor, _FILES, _FILE_KIND, _AXIS_LABELS)
    return file.String(file.Pos + _field(file, _FILE_NAME)).decode(errors="replace") if file else ""


def _unpack(content: bytes, names: set[str]) -> dict[str, list[str]]:
    """Tools that rewrite a model often keep its metadata and lose the zip, so a file may be absent."""
    if not names or not zipfile.is_zipfile(io.BytesIO(content)):
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [archive.getinfo(name) for name in names.intersection(archive.namelist())]
            size = sum(member.file_size for member in members)
            require(
                size <= _MOST_LABEL_BYTES, f"its labels are over the limit of {_MOST_LABEL_BYTES >> 20} MiB"
            )
            texts = {member.filename: archive.open(member).read(member.file_size) for member in members}
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"its packed labels cannot be read: {error}") from error
    return {
        name: re.split(r"\r\n|\r|\n", text.decode("utf-8-sig", "replace").rstrip())
        for name, text in texts.items()
    }


def _label_files(metadata: Mapping[str, Any]) -> dict[int, str]:
    return {at: f"labels{at or ''}.txt" for at, lines in enumerate(metadata.get("labels", ())) if lines}


def metadata_buffer(metadata: Mapping[str, Any], inputs: int, outputs: int) -> bytes | None:
    """The buffer that describes a graph's metadata; None if there is nothing to say."""
    # The format cannot say that channels are swapped.
    pixels = {
        at: each for at, each in enumerate(metadata.get("pixels", ())) if each and not each.get("blue_first")
    }
    files = _label_files(metadata)
    if not pixels and not files:
        return None
    builder = flatbuffers.Builder()

    def table(offsets: Mapping[int, int], kind: tuple[int, int] | None = None) -> int:
        builder.StartObject(_FILES + 1)
        for position, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(position, offset, 0)
        if kind:
            builder.PrependUint8Slot(*kind, 0)
        return builder.EndObject()

    def described_input(at: int) -> int:
        if at not in pixels:
            return table({})
        mean, std = (
            builder.CreateNumpyVector(np.array(pixels[at][key], np.float32)) for key in ("mean", "std")
        )
        unit = table({_UNIT: table({_MEAN: mean, _STD: std})}, (_UNIT_KIND, _NORMALIZATION))
        return table({_PROCESS_UNITS: table_vector(builder, [unit])})

    def described_output(at: int) -> int:
        if at not in files:
            return table({})
        file = table({_FILE_NAME: builder.CreateString(files[at])}, (_FILE_KIND, _AXIS_LABELS))
        return table({_FILES: table_vector(builder, [file])})

    subgraph = table(
        {
            _INPUTS: table_vector(builder, [described_input(at) for at in range(inputs)]),
            _OUTPUTS: table_vector(builder, [described_output(at) for at in range(outputs)]),
        }
    )
    builder.Finish(table({_SUBGRAPHS: table_vector(builder, [subgraph])}), b"M001")
    return bytes(builder.Output())


def table_vector(builder: flatbuffers.Builder, offsets: Sequence[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def with_labels(content: bytes, metadata: Mapping[str, Any]) -> bytes:
    """A model's file with the label files that `metadata_buffer` names."""
    if not (files := _label_files(metadata)):
        return content
    packed = io.BytesIO(content)
    packed.seek(0, io.SEEK_END)
    with zipfile.ZipFile(packed, "w") as archive:
        for at, name in files.items():
            archive.writestr(zipfile.ZipInfo(name), "".join(f"{line}\n" for line in metadata["labels"][at]))
    return packed.getvalue()
