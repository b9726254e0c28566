"""`byoc replay`"""

from pathlib import Path
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import note, say

Wave = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a waveform, .fst or .vcd.")]
Cycles = Annotated[str | None, typer.Option(metavar="START:STOP", help="The cycles for --wave.")]
Vectors = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Save the operands and the expected result.")
]


def replay(
    model: options.ModelArgument,
    inputs: options.Inputs = None,
    *,
    offloading: options.OffloadOptions,
    layer: Annotated[
        str | None, typer.Option(metavar="NAME", help="A layer's name, or enough of it.")
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(min=1, help="Which input. By default the first, or the last if the model keeps state."),
    ] = None,
    wave: Wave = None,
    cycles: Cycles = None,
    vectors: Vectors = None,
    pixels: options.PixelsOption = None,
    reading: options.ReadOptions,
) -> None:
    """Run one layer alone, for a waveform or for test vectors."""
    import byoc
    from byoc.errors import HardwareError, InputError
    from byoc.explore.check.replay import record
    from byoc.files import require_writable
    from byoc.inputs import read_samples

    if cycles and not wave:
        raise InputError("--cycles chooses what --wave records; give --wave FILE too")
    targets = offloading.make_targets(writes=True)
    graph = reading.load(model)
    samples = read_samples(graph, inputs or (), pixels)
    step = step or (len(samples) if graph.state else 1)
    if step > len(samples):
        raise InputError(f"there is no step {step}, since there are {len(samples)} input(s)")
    sample = samples[step - 1]
    require_writable([wave])
    note(sample.title)
    program = byoc.compile(graph, targets, keep_on_cpu=offloading.kept)
    for earlier in range(step - 1 if graph.state else 0):
        try:
            program.run(*samples[earlier].arrays)
        except HardwareError as error:
            error.add_note(f"That was in an earlier step; to replay it, add --step {earlier + 1}")
            raise
    replayed = record(program, program.bind(sample.arrays), wave, layer=layer, cycles=cycles, vectors=vectors)
    if replayed.summary:
        say(replayed.summary)
    if replayed.failure:
        raise replayed.failure
    say("The results are right.")
