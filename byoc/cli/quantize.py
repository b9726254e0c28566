"""`byoc quantize`"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from byoc.cli import options
from byoc.cli.output import note, print_table, progress, say
from byoc.errors import InputError
from byoc.files import require_writable
from byoc.text import ABSENT, percent, short_names

if TYPE_CHECKING:
    from byoc.inputs import Samples
    from byoc.ir import Array
    from byoc.quantize import Widened

_USABLE_DB = 15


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
        str | None, typer.Option(metavar="TYPE", help="Of inputs and outputs: int8, uint8, int16 or float32.")
    ] = None,
    activations: Annotated[
        str, typer.Option(metavar="TYPE", help="int8, int16, or auto: int8 but where that misses the goal.")
    ] = "auto",
    goal: Annotated[
        float, typer.Option(metavar="DB", help="The signal-to-noise ratio to reach on the samples.")
    ] = 20,
    check: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Other samples, to measure the agreement on.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Turn a float model into an int8 one, and report how far the two agree."""
    from byoc import quantize as quantizer
    from byoc.api import model_path
    from byoc.files import replacing
    from byoc.inputs import read_samples
    from byoc.tflite import parse_model, serialize_model

    graph = options.ReadOptions(None, signature, shape, output).load(model)
    destination = _destination(model_path(model), out, "int16" if activations == "int16" else "int8")
    calibration = read_samples(graph, samples, pixels)
    trial = read_samples(graph, [check], pixels) if check else calibration
    graph = replace(graph, metadata={**graph.metadata, **calibration.pixel_metadata()})
    first = calibration[0]
    about_first = [f"{first.title}: {'; '.join(first.notes)}"] if first.notes else []
    for remark in dict.fromkeys((*calibration.notes, *trial.notes, *about_first)):
        note(remark)

    with progress() as show:
        result = quantizer.quantize_and_explain(
            graph, _Arrays(calibration), io=io, activations=activations, goal_db=goal, progress=show
        )
        content = serialize_model(result.graph)
        quantized = parse_model(content)
        agreements = quantizer.compare(graph, quantized, _compared(trial, show))
    with replacing(destination) as file:
        file.write(content)

    in_float, share = quantizer.float_layers(quantized), quantizer.share_in_8_bits(quantized)
    if as_json:
        report = {
            "file": str(destination),
            "calibration_samples": len(calibration),
            "compared_samples": len(trial),
            "float_layers": in_float,
            "widened_layers": [vars(each) for each in result.widened],
            "share_of_macs_in_8_bits": share,
            "outputs": [each.to_dict() for each in agreements],
        }
        print(json.dumps(report))
        return
    say(f"Wrote {destination} ({len(content):,} bytes), calibrated on {len(calibration)} sample(s).")
    if result.widened:
        _print_widened(result.widened, goal)
    if in_float:
        say(f"{len(in_float)} layer(s) stay in float32, such as {in_float[0]}.")
    if share < 1:
        say(f"{percent(share)} of the MACs are in 8 bits.")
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
    if any((each.signal_to_noise_db or goal) < min(goal, _USABLE_DB) for each in agreements):
        advice = (
            "leave out --activations int8" if activations == "int8" else "try more samples, or --io float32"
        )
        note(f"warning: the answers differ much from the float model's; {advice}")


def _print_widened(widened: Sequence["Widened"], goal: float) -> None:
    say(f"All in int8, the model falls short of {goal:g} dB, so {len(widened)} layer(s) are wider:")
    names = short_names(each.layer for each in widened)
    rows = [
        [names[each.layer], each.dtype, f"{each.macs:,}", f"{each.signal_to_noise_db:.1f} dB"]
        for each in widened
    ]
    print_table(["layer", "type", "MACs", "int8 here alone leaves"], rows, numeric={2, 3})
    say("Accelerators for int8 leave those to the CPU. `--activations int8` widens none.")


def _destination(model: Path, out: Path | None, kind: str) -> Path:
    destination = out or Path(f"{model.stem}_{kind}.tflite")
    if destination.suffix != ".tflite":
        raise InputError(f"--out names a .tflite file, not {destination}")
    if destination.exists() and out is None:
        raise InputError(f"{destination} exists; name it with --out to replace it")
    require_writable([destination])
    return destination


class _Arrays(Sequence[tuple["Array", ...]]):
    """The arrays of samples, read when they are asked for, so that many samples take little memory."""

    def __init__(self, samples: "Samples") -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> Any:
        return self._samples[index].arrays


def _compared(samples: "Samples", show: Callable[[str], None]) -> Iterator[tuple["Array", ...]]:
    for number, sample in enumerate(samples, 1):
        show(f"comparing: sample {number} of {len(samples)}")
        yield sample.arrays
