"""`byoc run`"""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from byoc.cli import options
from byoc.cli.output import note, progress, say, stdout_kept_clean
from byoc.cli.replay import Cycles, Wave
from byoc.errors import HardwareError, InputError

if TYPE_CHECKING:
    from byoc.inputs import Sample, Samples
    from byoc.ir import Array
    from byoc.runtime import Deviation, Program


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


def run(
    model: options.ModelArgument,
    inputs: options.Inputs = None,
    *,
    offloading: options.OffloadOptions,
    labels: Annotated[Path | None, _file("Class names, one a line. By default, those in the model.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    pixels: options.PixelsOption = None,
    reading: options.ReadOptions,
    threads: options.Threads = None,
    verify: options.Verify = True,
    times: Annotated[bool, typer.Option("--times", help="Time each layer on the CPU.")] = False,
    all_layers: options.AllLayers = False,
    save: Annotated[Path | None, _file("Write the outputs as .npz, or a single one as .npy.")] = None,
    report: Annotated[Path | None, _file("Write an HTML page on what the run cost.")] = None,
    trace: Annotated[Path | None, _file("Write a timeline that Perfetto opens.")] = None,
    clock: options.Clock = None,
    wave: Wave = None,
    layer: Annotated[str | None, typer.Option(metavar="NAME", help="The layer for --wave.")] = None,
    cycles: Cycles = None,
    as_json: options.Json = False,
) -> None:
    """Run a model, and show its results and what the offload cost."""
    import numpy as np

    import byoc
    from byoc.cli import accuracy, results
    from byoc.files import require_writable, spare
    from byoc.inputs import check_destination, output_labels, read_samples, save_outputs
    from byoc.runtime.clock import check_clock

    if (layer or cycles) and not wave:
        raise InputError("--layer and --cycles choose what --wave records; give --wave FILE too")
    check_clock(clock)
    with stdout_kept_clean() if as_json else nullcontext():
        targets = offloading.make_targets(writes=any((save, report, trace, wave)))
        graph = reading.load(model)
        samples, names = read_samples(graph, inputs or (), pixels), output_labels(graph, labels)
        spare([labels])
        require_writable([save, report, trace, wave])
        if save:
            check_destination(save, len(graph.outputs))
        first = samples[0]
        for remark in (*samples.notes, *(remark for each in names if each for remark in each.notes)):
            note(remark)
        right = accuracy.labelled(samples, names)
        are_steps = bool(graph.state) and len(samples) > 1 and not right
        if are_steps:
            note(f"the model keeps state, so the {len(samples)} inputs are steps in order")
        program = byoc.compile(graph, targets, threads, keep_on_cpu=offloading.kept)
        deviations: Sequence[Deviation] | None = None
        kept: list[tuple[Array, ...]] = []
        described: list[dict[str, Any]] = []

        def execute(index: int, sample: "Sample") -> tuple["Array", ...]:
            nonlocal deviations
            files = inputs or () if are_steps or len(samples) == 1 else _files_in_order(samples, index)
            flags = options.flags(
                **vars(offloading), pixels=pixels, step=are_steps and index + 1, **vars(reading)
            )
            with _offering_replay(model, [*files, *flags]):
                if wave and not index:
                    from byoc.explore.check.replay import record

                    note(
                        record(program, program.bind(sample.arrays), wave, layer=layer, cycles=cycles).summary
                    )
                outputs, deviations = _execute(program, sample.arrays, verify, times, quietly=bool(right))
            return outputs

        def keep(title: str, notes: Sequence[str], outputs: tuple["Array", ...]) -> None:
            kept.extend([outputs] if save or as_json else [])
            if as_json:
                best = results.top_as_data(graph, outputs, names, top)
                described.append({"input": title, "notes": notes, "top": best})

        measured = None
        if right:
            from byoc.explore.accuracy import Evaluation

            note("; ".join((first.title, *first.notes)))
            evaluation = Evaluation(samples, right, program, offloading.kept, verify=verify, cores=threads)
            with progress() as show:
                for result in evaluation.results(execute, show):
                    keep(result.title, result.notes, result.outputs)
            measured = evaluation.accuracy
        else:
            for index in range(len(samples)):
                sample = samples[index] if index else first
                (note if as_json else say)(
                    "; ".join((sample.title, *sample.notes) if inputs else sample.notes)
                )
                keep(sample.title, sample.notes, outputs := execute(index, sample))
                if not as_json:
                    results.print_outputs(graph, outputs, names, top)

    stacked = [np.stack(each) if len(each) > 1 else each[0] for each in zip(*kept, strict=True)]
    if save:
        save_outputs(save, graph.output_names, stacked)
    if report or trace:
        from byoc import explore

        if report:
            explore.write_report(report, program, title=Path(model).name, clock_mhz=clock, verified=verify)
        if trace:
            explore.write_trace(trace, program, clock_mhz=clock)
    if as_json:
        document = {
            "output_names": graph.output_names,
            "signature": graph.signature and vars(graph.signature),
            "samples": described,
            "accuracy": measured and measured.to_dict(),
            "verified": verify,
            "deviations": [vars(each) for each in deviations or ()],
            "profile": program.profile.to_dict(),
        }
        results.print_json(stacked, document)
    else:
        if measured:
            accuracy.print_accuracy(measured)
        results.print_cost(program.profile, deviations, len(samples), all_layers=all_layers, clock_mhz=clock)


def _execute(
    program: "Program", arrays: Sequence["Array"], verify: bool, times: bool, quietly: bool
) -> tuple[tuple["Array", ...], Sequence["Deviation"] | None]:
    from byoc.backend import LayerTimes, Meter

    with nullcontext(lambda status: None) if quietly else progress() as show:
        bound, meter = program.bind(arrays), Meter([LayerTimes()] if times else [], show)
        if times and not program.targets:
            with program.keeping_state():
                program.run(*bound)  # A first run would mostly time page faults.
        if not verify:
            return program.execute(bound, meter), None
        verified = program.execute_verified(bound, meter)
        return verified.outputs, verified.deviations


def _files_in_order(samples: "Samples", index: int) -> list[str]:
    files = {value: path for values, path in samples.files[index].items() for value in values}
    return list(dict.fromkeys(str(files[value]) for value in samples.graph.inputs))


@contextmanager
def _offering_replay(model: str, arguments: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except HardwareError as error:
        command = ["byoc", "replay", model, *arguments, *options.flags(layer=getattr(error, "layer", None))]
        error.add_note(f"To see it in a waveform: {shlex.join(command)} --wave layer.fst")
        raise
