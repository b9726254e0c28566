"""The bytes of the weight memory: biases, headers and tables, and how they are compressed for the bus."""

import numpy as np

from byoc.accelerators.npu.boxes import round_up
from byoc.accelerators.npu.isa import BEAT_BYTES, MACS_PER_LANE, Header, layout
from byoc.accelerators.npu.operations import Finish
from byoc.ir import Array

_BIAS, _SHIFT, _MULTIPLIER = layout(Header)
_BLOCKS_PER_RECORD = 32
_END = 15
_WIDTHS = np.array(
    [max(byte, ~byte).bit_length() + (byte != 0) for byte in (*range(128), *range(-128, 0))], np.uint8
)
"""How many bits each byte needs as a signed number."""


def needs_bias_row(finish: Finish) -> bool:
    """Whether there are biases that no header has room for."""
    if finish.biases is None or not finish.biases.any():
        return False
    return finish.factors is None or abs(finish.biases.astype(np.int64)).max() >> _BIAS.width - 1 != 0


def header_rows(finish: Finish, channels: Array) -> list[Array]:
    """The rows that start each group, given its lanes' channels as [groups, lanes]."""
    rows = []
    biases = np.zeros(channels.shape, np.int64) if finish.biases is None else finish.biases[channels]
    if needs_bias_row(finish):
        # Bytes of one significance stand together, so that the high ones compress.
        planes = biases.astype("<i4")[..., None].view(np.uint8).swapaxes(1, 2).reshape(len(channels), -1)
        rows.append(np.concatenate([planes, np.zeros_like(planes)], axis=1))
        biases = np.zeros_like(biases)
    if finish.factors is not None:
        multipliers, shifts = (each[channels] for each in finish.factors)
        words = np.zeros(channels.shape, "<u8")
        for field, values in (_BIAS, biases), (_SHIFT, shifts), (_MULTIPLIER, multipliers):
            words |= (values.astype(np.int64) & (1 << field.width) - 1).astype("<u8") << field.position
        rows.append(words.view(np.uint8))
    return rows


def table_rows(table: Array, lanes: int) -> bytes:
    """A table of bytes, or of 32-bit words as one table for each of their bytes, in whole rows."""
    planes = table.reshape(256, 1).view(np.uint8).T.tobytes()
    return planes.ljust(round_up(len(planes), lanes * MACS_PER_LANE), b"\0")


def compressed(plain: bytes) -> bytes | None:
    """Whole beats in the format that npu_decoder.sv describes, unless that is no shorter."""
    blocks = np.frombuffer(plain, np.uint8).reshape(-1, BEAT_BYTES)
    widths = _WIDTHS[blocks].max(axis=1)
    records = len(blocks) // _BLOCKS_PER_RECORD + 1
    if round_up(2 * int(widths.sum()), BEAT_BYTES) + records * BEAT_BYTES >= len(plain):
        return None
    codes = np.full(records * _BLOCKS_PER_RECORD, _END, np.uint8)
    codes[: len(blocks)] = widths
    # Each record is 8 words of widths, then 8 for each block, of which its width says how many are kept.
    planes = np.zeros((len(codes), 8), "<u2")
    for plane, bit in enumerate((7, *range(7))):
        planes[: len(blocks), plane] = np.packbits(blocks & 1 << bit, bitorder="little").view("<u2")
    kept = np.arange(8) < np.where(codes == _END, 0, codes)[:, None]
    heads = (codes[::2] | codes[1::2] << 4).view("<u2").reshape(records, 8)
    words = np.concatenate([heads, planes.reshape(records, -1)], axis=1)
    packed = words[np.concatenate([np.ones(heads.shape, bool), kept.reshape(records, -1)], axis=1)].tobytes()
    return packed.ljust(round_up(len(packed), BEAT_BYTES), b"\0")
