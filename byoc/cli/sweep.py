"""`byoc sweep`"""

import shlex
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from byoc.cli import options
from byoc.cli.output import note, print_columns, progress, say

if TYPE_CHECKING:
    from byoc.explore import SweepResults

_MOST_LISTED = 10


def sweep(
    context: typer.Context,
    model: options.ModelArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[INPUT]...", help="More models, and the photo or arrays to run them on."),
    ] = None,
    *,
    target: options.TargetOption = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            "--parameter",
            "-p",
            metavar="NAME=VALUES",
            help="Values to sweep, as in lanes=4,8,16 or depth=1..8.",
        ),
    ] = None,
    area: Annotated[
        bool, typer.Option("--area", help="Synthesize each design with Yosys, and mark the Pareto front.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the tables, a report and its charts here.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An earlier sweep's --out, to compare with.")
    ] = None,
    clock: options.Clock = None,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Points at a time. By default, one a core.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run stored points again.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Take up the stored points of a target of your own, unchecked.")
    ] = False,
    verify: options.Verify = True,
    keep_on_cpu: options.KeepOnCpu = None,
    reading: options.ReadOptions,
    pixels: options.PixelsOption = None,
    as_json: options.Json = False,
) -> None:
    """Run models over a grid of a target's parameters, and compare the cycles."""
    from byoc import explore, plugins
    from byoc.explore.sweeps.storage import to_json

    zoo = plugins.installed("models")
    more = [
        each
        for each in inputs or ()
        if each.lower().endswith((".tflite", ".onnx")) or (each in zoo and not Path(each).exists())
    ]
    files = [each for each in inputs or () if each not in more]
    texts = options.parameter_texts(parameter)
    grid = {key: [each.strip() for each in text.split(",") if each.strip()] for key, text in texts.items()}
    try:
        with progress() as show, redirect_stdout(sys.stderr):
            results = explore.sweep(
                [model, *more],
                target or (),
                grid,
                inputs=files,
                area=area,
                out=out,
                baseline=baseline,
                clock_mhz=clock,
                jobs=jobs,
                cluster=cluster,
                verify=verify,
                fresh=fresh,
                resume=resume,
                keep_on_cpu=keep_on_cpu or (),
                **reading.keywords(),
                pixels=pixels,
                on_progress=show,
            )
    except KeyboardInterrupt:
        again = ["byoc", *(word for word in context.obj if word not in ("--fresh", "--resume")), "--resume"]
        note(f"interrupted. The finished points are stored; to go on: {shlex.join(again)}")
        raise typer.Exit(130) from None

    for remark in results.remarks:
        note(remark)
    if results.reused:
        note(f"{results.reused} of {len(results)} points were stored already; --fresh runs them again")
    if as_json:
        print(to_json(results), end="")
    else:
        _print(results)
    if results.folder:
        page = results.folder / "report.html"
        note(f"wrote {page}, with results.csv, layers.csv, results.json and the charts")

    shared = [*files, *options.flags(target=target, pixels=pixels, keep_on_cpu=keep_on_cpu, **vars(reading))]
    sources = zip(results.models, dict.fromkeys([model, *more]), strict=True)
    _report_failures(results, {each.name: ["byoc", "run", source, *shared] for each, source in sources})


def _report_failures(results: "SweepResults", commands: Mapping[str, list[str]]) -> None:
    """`commands` run each model alone, but for the parameters."""
    from byoc.explore.analysis import summary

    failures = summary.failures(results)
    for point, heading, reason in failures[:_MOST_LISTED]:
        for line in f"error: {heading}: {reason}".splitlines():
            note(line)
        if point.status == "failed":
            values = [word for name, value in point.parameters.items() for word in ("-p", f"{name}={value}")]
            note(f"  run it alone with: {shlex.join([*commands[point.model], *values])}")
    if len(failures) > _MOST_LISTED:
        note(f"and {len(failures) - _MOST_LISTED} more; --out or --json gives every reason")
    if failures:
        raise typer.Exit(1 if any(point.status == "failed" for point in results) else 2)


def _print(results: "SweepResults") -> None:
    from byoc.explore.analysis import summary
    from byoc.explore.analysis.tables import gains_table, sweep_table

    print_columns(sweep_table(results))
    for model in results.models:
        say()
        if len(results.models) > 1:
            say(f"{model.name}:")
        for sentence in summary.findings(results, model.name):
            say(sentence)
        if (fastest := summary.fastest_point(results, model.name)) and (
            gains := gains_table(results, fastest)
        ):
            layers_with_gain = range(len(gains[0].values))
            print_columns([each.at(layers_with_gain[:_MOST_LISTED]) for each in gains])
            if layers_with_gain[_MOST_LISTED:]:
                say("With --out, layers.csv and the report give every layer's gain.")
        for heading, layers in summary.placement_changes(results, model.name):
            say(heading)
            for each in layers[:_MOST_LISTED]:
                say(f"  {summary.describe_difference(each)}")
            if rest := layers[_MOST_LISTED:]:
                say(f"  and {', '.join(each.label for each in rest)}")
    say()
    for line in summary.caveats(results):
        say(line)
