"""`byoc tune`"""

from pathlib import Path
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import print_table, progress, say
from byoc.files import require_writable


def tune(
    model: options.ModelArgument,
    records: Annotated[
        Path, typer.Argument(metavar="RECORDS", help="The file that the timings are added to.")
    ],
    *,
    offloading: options.OffloadOptions,
    trials: Annotated[int, typer.Option(min=1, help="How many schedules to time for each workload.")] = 12,
    reading: options.ReadOptions,
) -> None:
    """Time other tilings of the CPU's convolutions, and record them for later compiles."""
    import byoc
    from byoc import cpu

    targets = offloading.make_targets(writes=True)
    program = byoc.compile(reading.load(model), targets, keep_on_cpu=offloading.kept)
    require_writable([records])
    with progress() as show:
        results = cpu.tune(program, records, trials, show)
    rows = [
        [
            each.workload,
            f"{each.default.seconds * 1e6:,.1f}",
            f"{each.best.seconds * 1e6:,.1f}",
            str(each.best.schedule),
        ]
        for each in results
    ]
    print_table(["workload", "default, us", "best, us", "best schedule"], rows, numeric={1, 2})
    say(f"Use them with: --target cpu -p records={records}")
