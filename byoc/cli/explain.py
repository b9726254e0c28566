"""`byoc explain`"""

import json
from typing import Annotated

import typer

from byoc.cli import options
from byoc.cli.output import print_columns, say
from byoc.tables import pick


def explain(
    model: options.ModelArgument,
    *,
    offloading: options.OffloadOptions,
    reading: options.ReadOptions,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print the graph that the targets are offered.")
    ] = False,
    all_layers: options.AllLayers = False,
    as_json: options.Json = False,
) -> None:
    """Show what would run where, and why not. Builds nothing."""
    from byoc.api import planned
    from byoc.cli.results import print_reasons
    from byoc.runtime.digest import FEW_LAYERS, by_operator

    targets = offloading.make_targets()
    offered, profile = planned(reading.load(model), targets, keep_on_cpu=offloading.kept)
    if as_json:
        described = profile.to_dict()
        keys = ("macs", "offloaded_macs", "layers_on_cpu", "regions", "crossing_bytes", "layers")
        print(json.dumps({key: described[key] for key in keys}))
        return
    if graph:
        print(offered, end="\n\n")
    in_full = all_layers or len(profile.layers) <= FEW_LAYERS
    if in_full:
        print_columns(pick(profile.columns(), "layer", "operator", "op", "target", "macs", "reason"))
    else:
        print_columns(by_operator(profile), totals=True)
        say("--all-layers lists every layer.")
    say()
    say(f"This has {profile.split}{':' if profile.layers_on_cpu and not in_full else '.'}")
    if not in_full:
        print_reasons(profile)
