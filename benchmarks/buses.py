"""A dense layer on PULP's MAC engine, against the same design's clock running with every bus at rest."""

from functools import partial

import byoc
from benchmarks.timing import race
from byoc import rtl
from tests.support import Network, random_inputs
from tests.support.hwpe import Hwpe

TARGET = 0.5
"""The least speed, as a ratio to idle stepping."""


def idle(build: rtl.Build, cycles: int) -> None:
    with build.simulate() as device:
        device.step(cycles)


def main() -> None:
    for depth, outputs in ((640, 128), (32, 1024)):
        net = Network()
        graph = net.build(net.dense(net.data(1, depth), outputs))
        for top in ("mac_top_wrap", "mac_top"):
            target = Hwpe(top=top)
            program, inputs = byoc.compile(graph, [target], threads=1), random_inputs(graph)
            program.verify(*inputs)
            cycles = program.profile.cycles
            calls = {
                "layer": partial(program.run, *inputs),
                "idle": partial(idle, target.design().build(), cycles),
            }
            seconds = race(calls)
            print(
                f"{top:12} {depth:3} to {outputs:4}: {cycles / seconds['layer'] / 1e3:,.0f} kHz, "
                f"{seconds['idle'] / seconds['layer']:.2f}x the speed of idle stepping (at least {TARGET}x)"
            )


if __name__ == "__main__":
    main()
