"""Read a photo as the tensor that an input takes."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from byoc.errors import InputError
from byoc.inputs.pixels import Pixels, model_pixels, stored_pixels
from byoc.ir import Array, Graph, Value, quoted

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_CHANNELS = (1, 3)
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
"""By EXIF orientation."""


def photo_layout(value: Value) -> tuple[int, int, int, bool] | None:
    """Height, width, channels, and whether the channels come first; None if it takes no photo."""
    if value.type.rank not in (3, 4) or not value.type.size or value.dtype.kind == "b":
        return None
    first, middle, last = value.shape[-3:]
    if last in _CHANNELS:
        return first, middle, last, False
    return (middle, last, first, True) if first in _CHANNELS else None


def read_photo(path: Path, value: Value, graph: Graph, pixels: Pixels | None) -> tuple[Array, list[str]]:
    """The input's array, and notes on what was done to the photo."""
    from PIL import Image

    notes: list[str] = []
    photo = _upright(path)
    if (layout := photo_layout(value)) is None:
        raise InputError(
            f"input {quoted(value.name)} takes {value.type}, which is no grey or colour photo; "
            f"give a .npy file in place of {path}"
        )
    height, width, channels, channels_first = layout
    pixels, source = (pixels, "as asked") if pixels else model_pixels(graph, value, channels)
    photo = _eight_bit(photo, path)
    if photo.has_transparency_data:
        photo = photo.convert("RGBA")
        if photo.getchannel("A").getextrema() != (255, 255):
            notes.append("transparent parts laid on white")
            photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo)
    if photo.size != (width, height):
        notes.append(f"resized from {photo.width}x{photo.height} to {width}x{height}")
    photo = photo.convert("RGB").convert("L" if channels == 1 else "RGB").resize((width, height))
    stored = stored_pixels(np.asarray(photo).reshape(height, width, channels), pixels, value)
    notes.append(f"pixels scaled to {pixels}, {source}")
    if stored.size != value.type.size:
        notes.append(f"repeated for the batch of {value.shape[0]}")
    ordered = stored.transpose(2, 0, 1) if channels_first else stored
    return np.broadcast_to(ordered, value.shape).copy(), notes


def _upright(path: Path) -> "Image":
    from PIL import ExifTags, Image

    try:
        # Pillow warns of large photos and odd EXIF data, and reads both.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as photo:
            photo.load()
            photo.info["white"] = _white(photo)
            # ImageOps.exif_transpose also rewrites the other tags, and fails on those that cameras get wrong.
            turn = _TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
            return photo.transpose(Image.Transpose[turn]) if turn else photo.copy()
    except Image.UnidentifiedImageError as error:
        raise InputError(
            f"{path} is no JPEG, PNG, BMP, WebP, GIF, TIFF or PPM photo, and no .npy or .npz file"
        ) from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _white(photo: "Image") -> int | None:
    """The level of white in a grey photo of more than 8 bits; None if its file does not set one."""
    from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

    if not isinstance(photo, TiffImageFile):
        return None if photo.mode == "F" else 0xFFFF
    # Pillow keeps a TIFF's levels as they are, and gives signed and 32-bit ones another mode.
    return 2 ** photo.tag_v2[BITSPERSAMPLE][0] - 1 if photo.mode.startswith("I;16") else None


def _eight_bit(photo: "Image", path: Path) -> "Image":
    """The modes that Pillow's own conversion gets wrong: it clips wide ones and ignores ink profiles."""
    from PIL import Image

    if photo.mode == "CMYK" and (profile := photo.info.get("icc_profile")):
        from PIL import ImageCms

        try:
            screen = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(photo, io.BytesIO(profile), screen, outputMode="RGB") or photo
        except ImageCms.PyCMSError as error:
            raise InputError(f"the colour profile of {path} is damaged; save it as RGB") from error
    if photo.mode[0] not in "IF":
        return photo
    if (white := photo.info["white"]) is None:
        raise InputError(
            f"{path} has signed or 32-bit pixels of no set range; save it with 8 or 16 bits, or as .npy"
        )
    return Image.fromarray(np.rint(np.asarray(photo) / (white / 255)).astype(np.uint8))
