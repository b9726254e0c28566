"""Convolutions, dense layers and matrix products: four methods for vectors, and one without."""

from collections.abc import Iterator
from typing import Protocol

from byoc.cpu.conv.depthwise import depthwise_methods
from byoc.cpu.conv.direct import Direct
from byoc.cpu.conv.dot import Dot
from byoc.cpu.conv.paired import Paired
from byoc.cpu.conv.problem import Convolution
from byoc.cpu.conv.scalar import Scalar
from byoc.cpu.conv.transforms import FORMS
from byoc.cpu.conv.winograd import Winograd
from byoc.cpu.emit.schedule import Schedule, describe, ranked
from byoc.ir import float32


class _Method(Protocol):
    """A way to compute a convolution with one dot-product step."""

    def estimates(self) -> Iterator[tuple[float, Schedule]]:
        """Cycles for each tile that fits the registers; none if the method does not apply."""

    def emit(self, schedule: Schedule) -> None: ...


def _emit_best(conv: Convolution, kind: str, methods: list[_Method]) -> None:
    estimates = [(cycles, schedule, method) for method in methods for cycles, schedule in method.estimates()]
    candidates = ranked((cycles, schedule) for cycles, schedule, _ in estimates)
    schedule = conv.k.schedule(describe(kind, str(conv.data), str(conv.out), conv.window), candidates)
    # Tuning varies the tile and the band, so only the step's name tells the method.
    next(method for _, each, method in estimates if each.dot == schedule.dot).emit(schedule)


def _folded_dots(conv: Convolution) -> Iterator[Dot]:
    """Those that leave a tenth less of their lanes idle."""
    for dot in conv.dots if conv.constant_weights else ():
        lanes = dot.lanes(conv.k.machine)
        for fold in (2, 4) if dot.fused and dot.sums.itemsize == 4 else ():
            idle, fewer = (-conv.group_outputs % each for each in (lanes, max(lanes // fold, 1)))
            if lanes >= 2 * fold and idle - fewer > conv.group_outputs / 10:
                yield dot.folded(fold)


def convolve(conv: Convolution) -> None:
    if conv.k.is_scalar:
        Scalar(conv).emit()
        return
    methods: list[_Method] = [Direct(conv, dot) for dot in (*conv.dots, *_folded_dots(conv))]
    methods += [Winograd(conv, dot, form) for dot in conv.dots for form in FORMS]
    if conv.data.dtype == float32 and conv.constant_weights and conv.k.machine.has_idle_adders:
        methods.append(Paired(conv))
    _emit_best(conv, f"conv/{conv.groups}", methods)


def convolve_depthwise(conv: Convolution) -> None:
    """For constant weights and one channel in each group."""
    if conv.k.is_scalar:
        convolve(conv)
        return
    _emit_best(conv, "depthwise", list(depthwise_methods(conv)))
