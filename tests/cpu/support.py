"""Runs graphs on each instruction set, with every load and store checked."""

import re

from byoc.cpu import Cpu
from byoc.cpu.machine import INSTRUCTION_SETS, PROCESSORS, Machine, runs_here
from tests.support import run_like_interpreter


class AnyCpu(Cpu):
    """Runs the tiles and layouts of an instruction set that the host lacks, with portable dot products."""

    name = "cpu"

    @property
    def machine(self):
        host = Machine.named()
        isa = INSTRUCTION_SETS.get(PROCESSORS.get(self.cpu, self.cpu), host.isa)
        tune = self.cpu if self.cpu in PROCESSORS else "generic"
        return Machine(host.triple, isa, tune, emulated=not runs_here(isa))


def check(graph, inputs=None, cpu="native", seed=0, threads=2, **options):
    """Assert that a graph's code stays inside its buffers and gives what the interpreter gives."""
    return run_like_interpreter(
        graph, [AnyCpu(cpu=cpu, checked_memory=True, threads=threads)], inputs, seed, **options
    )


def scales_subnormals(source):
    """Whether LLVM IR has a multiply-add on the bits of integers."""
    for function in source.split("define "):
        from_bits = set(re.findall(r"(%\S+) = bitcast <\d+ x i32> \S+ to <\d+ x float>", function))
        if from_bits.intersection(re.findall(r"@\"?llvm\.fma\S*\(<\d+ x float> (%[^,]+),", function)):
            return True
    return False
