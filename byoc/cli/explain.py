"""`byoc explain`"""

import json
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import print_table, say
from byoc.text import count, percent, short_name


def explain(
    model: options.ModelArgument,
    target: options.TargetOption = None,
    parameter: options.Parameters = None,
    batch: options.Batch = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the graph that the targets are offered.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show what would run where, and why not. Builds nothing."""
    import byoc
    from byoc.api import planned

    targets = options.make_targets(target, parameter)
    loaded = byoc.load(model, batch=batch)
    rows = byoc.explain(loaded, targets)
    macs, offloaded_macs = sum(row.macs for row in rows), sum(row.macs for row in rows if row.offloaded)
    if as_json:
        print(
            json.dumps(
                {"macs": macs, "offloaded_macs": offloaded_macs, "layers": [row.to_dict() for row in rows]}
            )
        )
        return
    if graph:
        print(planned(loaded, targets).graph, end="\n\n")
    cells = [[short_name(row.name), row.op, row.target, count(row.macs), row.reason or ""] for row in rows]
    print_table(["layer", "operators", "target", "MACs", "why not offloaded"], cells, numeric={3})
    touched, layers = {row.name for row in rows if row.offloaded}, {row.name for row in rows}
    say()
    say(
        f"{len(touched)} of {len(layers)} layers are offloaded in whole or in part, "
        f"with {percent(offloaded_macs / macs if macs else None)} of the {macs:,} MACs."
    )
