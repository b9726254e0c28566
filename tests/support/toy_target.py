"""A target in plain Python whose costs follow from its parameters, as a user would write it in a file."""

import math
import os
import signal
import time
from pathlib import Path

from byoc import HardwareError, interpret, ops
from byoc.backend import Pattern, Reject, Target, either, op, parameter, value

LATENCY = 10


class Toy(Target):
    lanes: int = parameter(4, minimum=1, maximum=1000)
    bandwidth: int = parameter(64, minimum=1)
    widest: int = parameter(1000, "layers with more channels are declined")
    fault: str = parameter("none", choices=["none", "wrong", "hang", "raise", "crash", "exit", "talk"])
    log: Path | None = parameter(None, "gets a line for each run")
    gate: Path | None = parameter(None, "runs with more than 2 lanes wait until it exists")

    counters = {"stall_memory": "cycles spent waiting for memory"}  # noqa: RUF012

    def __post_init__(self):
        super().__post_init__()
        if (self.lanes, self.bandwidth) == (13, 13):
            raise ValueError("13 lanes need another bandwidth")

    @property
    def patterns(self):
        def fits(match):
            channels = match.output.shape[-1]
            return Reject(f"{channels} channels are over {self.widest}") if channels > self.widest else None

        kinds = (ops.conv2d, ops.depthwise_conv2d, ops.dense)
        return [Pattern("macs", either(*(op(each, value("x"), value("w")) for each in kinds)), check=fits)]

    @property
    def peak_macs_per_cycle(self):
        return self.lanes

    @property
    def assumptions(self):
        return {"bytes_per_cycle": self.bandwidth}

    def compile(self, region):
        kernel = super().compile(region)
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "exit":
            raise SystemExit(3)
        if self.fault == "talk":
            print("hello from the target")
        return kernel

    def lower(self, match):
        def step(operands, meter):
            if not meter.charges:
                self._begin_run()
            (result,) = interpret(match.graph, operands["x"])
            channels = result.shape[-1]
            compute = match.root.macs // channels * math.ceil(channels / self.lanes)
            read = operands["x"].nbytes + operands["w"].nbytes
            stall = max(0, math.ceil((read + result.nbytes) / self.bandwidth) - compute)
            meter.charge(
                match.layer, cycles=compute + stall + LATENCY, compute_cycles=compute, stall_memory=stall
            )
            meter.charge(match.layer, bytes_read=read, bytes_written=result.nbytes)
            return result + (self.fault == "wrong")

        return step

    def _begin_run(self):
        if self.log:
            with self.log.open("a") as file:
                file.write(f"{self.lanes} {os.getpid()} {__file__}\n")
        while self.gate and self.lanes > 2 and not self.gate.exists():
            time.sleep(0.02)
        if self.fault == "hang":
            raise HardwareError("no answer\nafter 100 cycles")
        if self.fault == "raise":
            {}["missing"]
