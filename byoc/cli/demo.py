"""`byoc demo`"""

from typing import Any

from byoc.cli.output import note, print_table, progress, say
from byoc.errors import DownloadError
from byoc.text import count, percent, settings

_CONFIGURATIONS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("vadd", {"lanes": 4}),
    ("vadd", {"lanes": 32}),
    ("npu", {}),
)


def demo() -> None:
    """Classify a cat with MobileNet v2 on simulated Verilog."""
    import byoc
    from byoc import zoo
    from byoc.backend import Meter
    from byoc.inputs import output_labels, top_classes

    try:
        graph = byoc.load(zoo.mobilenet_v2())
    except DownloadError as error:
        note(error)
        say("The hub cannot be reached, so this is the same network with seeded weights, and has no label.")
        graph = byoc.load(zoo.seeded_mobilenet_v2())
    (labels,), cat = output_labels(graph), zoo.photo("chelsea")

    rows, assumptions = [], {}
    for name, parameters in _CONFIGURATIONS:
        target = byoc.target(name, **parameters)
        program = byoc.compile(graph, [target])
        arrays = program.bind([cat])
        with progress() as show:
            (scores,) = program.execute_verified(arrays, Meter(on_progress=show)).outputs
        profile = program.profile
        best = top_classes(scores, graph.outputs[0].type, labels)[0][0]
        division = (profile.layers_on_cpu, profile.regions, profile.crossing_bytes)
        counters = (*division, profile.compute_cycles, profile.cycles, profile.host_bytes)
        rows.append(
            [
                f"{name}, {target.parameters['lanes']} lanes",
                percent(profile.offloaded_share),
                *map(count, counters),
            ]
        )
        rows[-1] += [f"{best.label} ({best.score:.0%})"] if labels else []
        assumptions[name] = settings(target.assumptions)

    say(f"MobileNet v2 on {cat.name}. vadd takes each bias_add; npu takes whole layers.")
    say()
    headings = ["target", "MACs offloaded", "CPU layers", "regions", "crossing bytes"]
    headings += ["compute cycles", "all cycles", "host bytes"]
    print_table([*headings, *["label"] * bool(labels)], rows, numeric=range(1, len(headings)))
    say()
    say("The cycles are the accelerator's alone. Host bytes are those that the CPU rearranged for it.")
    for name, assumed in assumptions.items():
        say(f"Assumed for {name}: {assumed}")
    say("Every offloaded result equals the CPU's, bit for bit.")
    say("Next: byoc run mobilenet-v2 PHOTO --target npu, or byoc new DIR for Verilog of your own.")
