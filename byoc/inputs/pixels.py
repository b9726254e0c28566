"""How pixels from 0 to 255 become the numbers that a model takes."""

from dataclasses import dataclass

import numpy as np

from byoc.errors import InputError
from byoc.ir import Array, Graph, TensorType, Value, quoted, uint8
from byoc.ops.rules import BYTES, limits

_FORMS = "0..255, 0..1, -1..1, imagenet, caffe or MEAN/STD, as in 127.5/127.5 or 124,116,104/58,57,57"

# Calibration seldom sees pure black and white, so a quantized range may fall this far short.
_RANGE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Pixels:
    """real = (pixel - mean) / std, with one number for all channels or one for each."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    blue_first: bool = False

    def __post_init__(self) -> None:
        sizes_fit = {len(self.mean), len(self.std)} <= {1, 3}
        if not (sizes_fit and np.isfinite([*self.mean, *self.std]).all() and all(self.std)):
            raise InputError("a pixel scaling has 1 or 3 finite means and deviations, and no deviation of 0")

    @classmethod
    def parse(cls, text: "str | Pixels") -> "Pixels":
        if isinstance(text, Pixels):
            return text
        if text.lower() in _COMMON:
            return _COMMON[text.lower()]
        try:
            if ".." in text:
                low, high = map(float, text.split(".."))
                std = 255 / (high - low)
                return cls((0.0 - low * std,), (std,))
            means, deviations = (tuple(map(float, part.split(","))) for part in text.split("/"))
            return cls(means, deviations)
        except (ValueError, ZeroDivisionError) as error:
            raise InputError(f"{quoted(text)} is no pixel scaling; give {_FORMS}") from error

    def real(self, pixels: Array) -> Array:
        """Pixels with their channels last, red first."""
        if pixels.shape[-1] < max(len(self.mean), len(self.std)):
            raise InputError(f"the pixel scaling {self} is for colour, but the model takes grey")
        ordered = pixels[..., ::-1] if self.blue_first else pixels
        return (ordered - np.array(self.mean)) / np.array(self.std)

    def __str__(self) -> str:
        spelled = "/".join(",".join(f"{number:g}" for number in part) for part in (self.mean, self.std))
        return next((name for name, each in _COMMON.items() if each._is_like(self)), spelled)

    def _is_like(self, other: "Pixels") -> bool:
        """Files round these numbers to float32."""
        return np.allclose(self.real(_every_level(3)), other.real(_every_level(3)), atol=1e-5)


_COMMON = {
    "0..255": Pixels((0,), (1,)),
    "0..1": Pixels((0,), (255,)),
    "-1..1": Pixels((127.5,), (127.5,)),
    "imagenet": Pixels((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Pixels((103.939, 116.779, 123.68), (1,), blue_first=True),
    "-128..127": Pixels((128,), (1,)),
}


def _every_level(channels: int) -> Array:
    return np.repeat(np.arange(256)[:, None], channels, axis=1)


def stated_pixels(graph: Graph, value: Value) -> Pixels | None:
    """The scaling that a model's metadata gives for an input."""
    stated = dict(zip(graph.inputs, graph.metadata.get("pixels", ()), strict=False)).get(value)
    return stated and Pixels(tuple(stated["mean"]), tuple(stated["std"]), stated.get("blue_first", False))


def model_pixels(graph: Graph, value: Value, channels: int) -> tuple[Pixels, str]:
    """The scaling that a model asks for, and how that is known."""
    if stated := stated_pixels(graph, value):
        return stated, "as the model's metadata says"
    quant, hint = value.type.quant, ""
    if value.dtype == uint8 and quant is None:
        return _COMMON["0..255"], "as the input is plain bytes"
    if value.dtype in BYTES and quant is not None and quant.axis is None:
        held = (np.array(limits(value.dtype)) - quant.zero_point) * quant.scale
        for pixels in (each for each in _COMMON.values() if len(each.mean) <= channels):
            real = pixels.real(_every_level(channels))
            if abs(held - [real.min(), real.max()]).max() <= _RANGE_TOLERANCE * np.ptp(real):
                return pixels, "as the input's range implies"
        hint = f", which holds {held[0]:.3g}..{held[1]:.3g},"
    raise InputError(
        f"input {quoted(value.name)} ({value.type}){hint} does not say how it wants a photo's pixels "
        f"scaled; pass --pixels with what it was trained on: {_FORMS}"
    )


def stored_pixels(photo: Array, pixels: Pixels, value: Value) -> Array:
    """A photo's bytes, channels last, as the numbers that an input stores."""
    channels = photo.shape[-1]
    levels = _stored_levels(pixels.real(_every_level(channels)), value.type)
    if levels is None:
        raise InputError(
            f"pixels scaled to {pixels} do not fit input {quoted(value.name)} "
            f"({value.type}, {value.type.quant or 'not quantized'}); choose another --pixels"
        )
    return levels[photo[..., ::-1] if pixels.blue_first else photo, np.arange(channels)]


def _stored_levels(real: Array, kind: TensorType) -> Array | None:
    """None if that would lose much of the photo."""
    if kind.dtype.kind == "f":
        return real.astype(kind.dtype)
    low, high = limits(kind.dtype)
    steps = real / kind.quant.scale + kind.quant.zero_point if kind.quant else real
    plain = _every_level(real.shape[-1]) + low
    if kind.dtype in BYTES and abs(steps - plain).max() <= 1.01:
        # The model was made for the bytes themselves; rounding on the way would only add noise.
        return plain.astype(kind.dtype)
    stored = np.clip(np.rint(steps), low, high)
    kept = np.mean(abs(stored - steps) <= 0.5) >= 0.75 and np.ptp(stored) >= 16
    return stored.astype(kind.dtype) if kept else None
