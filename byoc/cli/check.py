"""`byoc check`"""

import shlex
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import progress, say
from byoc.cli.replay import Cycles, Vectors, Wave


def check(
    target: Annotated[str, typer.Argument(metavar="T", help="A target's name or Python file.")],
    parameter: options.Parameters = None,
    cases: Annotated[
        int | None,
        typer.Option(min=1, help="How many graphs to try for each pattern. By default, as many as it needs."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other cases.")] = 0,
    model: Annotated[
        list[str] | None, typer.Option("--model", metavar="MODEL", help="Also try this model's layers.")
    ] = None,
    *,
    reading: options.ReadOptions,
    case: Annotated[
        str | None, typer.Option("--case", metavar="CASE", help="Run only a case that failed before.")
    ] = None,
    wave: Wave = None,
    cycles: Cycles = None,
    vectors: Vectors = None,
) -> None:
    """Test a target against the interpreter, with awkward shapes, extreme values and stalls."""
    from byoc.errors import InputError
    from byoc.explore import check as checking
    from byoc.explore.check.replay import parse_window
    from byoc.rtl import RtlTarget

    (made,) = options.OffloadOptions([target], parameter).make_targets(writes=bool(wave or vectors))
    if case is not None:
        replayed = checking.replay_case(
            made, checking.Case.parse(case), wave, cycles=parse_window(cycles), vectors=vectors
        )
        if replayed.summary:
            say(replayed.summary)
        if replayed.failure:
            raise replayed.failure
        say("The case passes.")
        return
    if wave or cycles or vectors:
        raise InputError(
            "--wave, --cycles and --vectors are of one case; a check that fails prints its --case"
        )

    graphs = [reading.load(name) for name in model or ()]
    try:
        with progress() as show:
            report = checking.check(made, cases=cases, seed=seed, models=graphs, progress=show)
    except checking.CheckFailure as failure:
        if failure.case:
            command = [
                "byoc",
                "check",
                target,
                *(f"--parameter={each}" for each in parameter or ()),
                "--case",
                str(failure.case),
            ]
            ending = " --wave case.fst" if isinstance(made, RtlTarget) else ""
            failure.add_note(f"To replay it: {shlex.join(command)}{ending}")
        raise
    for name, count in report.cases.items():
        say(f"pattern {name}: {count} cases pass")
    if graphs:
        say(f"models: {report.layers} layers pass")
    say(f"{made} agrees with the interpreter.")
