"""`byoc quantize`"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from byoc.cli import options
from byoc.cli.output import note, print_table, progress, say
from byoc.errors import InputError
from byoc.files import require_writable
from byoc.text import ABSENT

if TYPE_CHECKING:
    from byoc.inputs import Samples
    from byoc.ir import Array


def quantize(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A float .tflite or .onnx file.")],
    samples: Annotated[
        list[str],
        typer.Argument(metavar="SAMPLES...", help="A folder of typical photos, .npy or .npz files."),
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="By default, MODEL_int8.tflite here.")
    ] = None,
    pixels: options.PixelsOption = None,
    signature: options.SignatureOption = None,
    shape: options.ShapeOption = None,
    output: options.OutputOption = None,
    io: Annotated[
        str, typer.Option(metavar="TYPE", help="Of inputs and outputs: int8, uint8 or float32.")
    ] = "int8",
    check: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Other samples, to measure the agreement on.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Turn a float model into an int8 one, and report how far the two agree."""
    import byoc
    from byoc import quantize as quantizer
    from byoc.api import model_path
    from byoc.files import replacing
    from byoc.inputs import read_samples
    from byoc.tflite import parse_model, serialize_model

    graph = byoc.load(model, **options.reading(None, signature, shape, output))
    destination = _destination(model_path(model), out)
    calibration = read_samples(graph, samples, pixels)
    trial = read_samples(graph, [check], pixels) if check else calibration
    graph = replace(graph, metadata={**graph.metadata, **calibration.pixel_metadata()})
    first = calibration[0]
    about_first = [f"{first.title}: {'; '.join(first.notes)}"] if first.notes else []
    for remark in dict.fromkeys((*calibration.notes, *trial.notes, *about_first)):
        note(remark)

    def runner(each: byoc.Graph) -> Callable[..., Any]:
        return byoc.compile(each).run

    with progress() as show:
        content = serialize_model(
            quantizer.quantize(graph, _arrays(calibration, "calibrating", show), io=io, runner=runner)
        )
        quantized = parse_model(content)
        agreements = quantizer.compare(graph, quantized, _arrays(trial, "comparing", show), runner)
    with replacing(destination) as file:
        file.write(content)

    in_float = quantizer.float_layers(quantized)
    if as_json:
        outputs = [each.to_dict() for each in agreements]
        counts = {"calibration_samples": len(calibration), "compared_samples": len(trial)}
        print(json.dumps({"file": str(destination), **counts, "float_layers": in_float, "outputs": outputs}))
        return
    say(f"Wrote {destination} ({len(content):,} bytes), calibrated on {len(calibration)} sample(s).")
    if in_float:
        say(f"{len(in_float)} layer(s) stay in float32, such as {in_float[0]}.")
    measured_on = f"{len(trial)} other sample(s)" if check else "the same samples"
    say(f"Agreement with the float model on {measured_on}:")
    rows = [
        [
            each.name,
            f"{each.same_top_class} of {each.predictions}" if each.predictions else ABSENT,
            f"{each.greatest_error:.3g}",
            ABSENT if each.signal_to_noise_db is None else f"{each.signal_to_noise_db:.1f} dB",
        ]
        for each in agreements
    ]
    print_table(["output", "same top class", "greatest error", "signal to noise"], rows, numeric={1, 2, 3})


def _destination(model: Path, out: Path | None) -> Path:
    destination = out or Path(f"{model.stem}_int8.tflite")
    if destination.suffix != ".tflite":
        raise InputError(f"--out names a .tflite file, not {destination}")
    if destination.exists() and out is None:
        raise InputError(f"{destination} exists; name it with --out to replace it")
    require_writable([destination])
    return destination


def _arrays(samples: "Samples", doing: str, show: Callable[[str], None]) -> Iterator[tuple["Array", ...]]:
    for number, sample in enumerate(samples, 1):
        show(f"{doing}: sample {number} of {len(samples)}")
        yield sample.arrays
