"""Named models. Each function gives the path of an ordinary .tflite file in the cache."""

import json
import tomllib
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from byoc import cache
from byoc.errors import DownloadError, InputError
from byoc.files import python_files, shipped
from byoc.ir import Graph

Source = Mapping[str, Any]


def manifest() -> dict[str, Source]:
    """Where each model comes from."""
    return tomllib.loads(shipped("models", "zoo.toml").read_text(encoding="utf-8"))


def photo(name: str) -> Path:
    """One of the sample photos: "astronaut", "chelsea" (a cat), "coffee" or "rocket"."""
    photos = {path.stem: path for path in sorted(shipped("models", "photos").iterdir())}
    if name not in photos:
        raise InputError(f"there is no sample photo {name!r}; there are {', '.join(photos)}")
    return photos[name]


def mobilenet_v1() -> Path:
    """Google's uint8 MobileNet v1, with its labels packed in."""
    return _cached("mobilenet-v1", manifest()["mobilenet-v1"], _unpack_archive, quantized_here=False)


def mobilenet_v2() -> Path:
    """timm's MobileNet v2 in int8, with labels. It takes a photo's bytes and gives uint8 scores."""
    return _cached("mobilenet-v2", manifest()["mobilenet-v2"], _convert_checkpoint)


def seeded_mobilenet_v2() -> Path:
    """The same network with seeded weights: it costs the same cycles, and needs no download."""
    return _cached("seeded-mobilenet-v2", manifest()["mobilenet-v2"], _seed_weights)


def _cached(
    name: str, entry: Source, make: Callable[[Source, Path], Graph], quantized_here: bool = True
) -> Path:
    def fill(folder: Path) -> None:
        from byoc.tflite import write_model

        try:
            write_model(make(entry, folder), folder / f"{name}.tflite")
        except DownloadError as error:
            raise DownloadError(f"{name}: {error}; try again online, or give a .tflite file") from error

    kind, key = "models", cache.digest(name, json.dumps(entry))
    if quantized_here:
        code = python_files("inputs", "ops", "passes", "quantize", "tflite", "zoo")
        kind, key = (
            "quantized",
            cache.digest(key, cache.digest_of_files([*code, *map(photo, entry["photos"])])),
        )
    return cache.entry(kind, key, fill) / f"{name}.tflite"


def _unpack_archive(entry: Source, folder: Path) -> Graph:
    from byoc.tflite import parse_model
    from byoc.zoo.download import from_url

    path = from_url(entry["url"], entry["sha256"], folder)
    with zipfile.ZipFile(path) as archive:
        # Archives made on a Mac hold a hidden twin of each file.
        members = {Path(each).suffix: each for each in archive.namelist() if Path(each).name[0] != "."}
        graph = parse_model(archive.read(members[".tflite"]))
        labels = archive.read(members[".txt"]).decode().splitlines()
    path.unlink()
    return replace(graph, metadata={**graph.metadata, "labels": [labels]})


def _convert_checkpoint(entry: Source, _: Path) -> Graph:
    from safetensors.numpy import load_file

    from byoc.zoo.download import from_hub
    from byoc.zoo.mobilenet import build_mobilenet_v2

    checkpoint = load_file(from_hub(**entry["weights"]))
    names = json.loads(from_hub(**entry["labels"]).read_bytes())["id2label"]
    graph = _quantized(build_mobilenet_v2(lambda name, _: checkpoint[name]), entry)
    return replace(graph, metadata={**graph.metadata, "labels": [[names[str(at)] for at in range(1000)]]})


def _seed_weights(entry: Source, _: Path) -> Graph:
    from byoc.zoo.mobilenet import build_mobilenet_v2, seeded_checkpoint

    return _quantized(build_mobilenet_v2(seeded_checkpoint), entry)


def _quantized(graph: Graph, entry: Source) -> Graph:
    from byoc.inputs import read_samples
    from byoc.quantize import quantize
    from byoc.quantize.calibration import interpreted

    samples = read_samples(graph, map(photo, entry["photos"]))
    # The interpreter gives the same bytes on every processor, and is quicker than compiling for four photos.
    arrays = [sample.arrays for sample in samples]
    return quantize(graph, arrays, io="uint8", activations="int8", goal_db=None, runner=interpreted)
