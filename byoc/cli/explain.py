"""`byoc explain`"""

import json
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import print_columns, say
from byoc.tables import pick
from byoc.text import percent


def explain(
    model: options.ModelArgument,
    target: options.TargetOption = None,
    parameter: options.Parameters = None,
    batch: options.Batch = None,
    signature: options.SignatureOption = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the graph that the targets are offered.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show what would run where, and why not. Builds nothing."""
    import byoc
    from byoc.api import planned

    targets = options.make_targets(target, parameter)
    loaded = byoc.load(model, batch=batch, signature=signature)
    rows = byoc.explain(loaded, targets)
    profile = byoc.Profile(rows)
    if as_json:
        print(json.dumps({key: profile.to_dict()[key] for key in ("macs", "offloaded_macs", "layers")}))
        return
    if graph:
        print(planned(loaded, targets).graph, end="\n\n")
    print_columns(pick(profile.columns(), "layer", "op", "target", "macs", "reason"))
    touched, layers = {row.name for row in rows if row.offloaded}, {row.name for row in rows}
    say()
    say(
        f"{len(touched)} of {len(layers)} layers are offloaded in whole or in part, "
        f"with {percent(profile.offloaded_share)} of the {profile.macs:,} MACs."
    )
