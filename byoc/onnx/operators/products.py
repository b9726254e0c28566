"""Matrix products."""

import math
import string
from collections.abc import Callable
from functools import partial

import numpy as np

from byoc.ir import float32
from byoc.onnx.binding import Translation
from byoc.onnx.building import constant_like, floats, moved_axis, reshaped, taken, transposed
from byoc.ops import Tensor, layers
from byoc.ops.rules import require, require_rank


def as_matrices(product: Callable[[Tensor, Tensor], Tensor], left: Tensor, right: Tensor) -> Tensor:
    """NumPy's rule: a vector is one row on the left and one column on the right, and that axis then goes."""
    require(left.type.rank and right.type.rank, f"cannot multiply {left.type} by {right.type}")
    has_rows, has_columns = left.type.rank > 1, right.type.rank > 1
    result = product(
        left if has_rows else reshaped(left, 1, -1), right if has_columns else reshaped(right, -1, 1)
    )
    *batch, rows, columns = result.shape
    return reshaped(result, *batch, *[rows] * has_rows, *[columns] * has_columns)


def _float_product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    require(left.shape[-1] == right.shape[-2], f"cannot multiply {left.type} by {right.type}")
    if not (floats(left).type.size and floats(right).type.size):
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        result = constant_like(
            left, np.broadcast_to(float32.type(0), (*batch, left.shape[-2], right.shape[-1]))
        )
    elif right.value.is_constant and right.type.rank == 2:
        return layers.fully_connected(left, transposed(right, 1, 0), bias, keep_dims=left.type.rank > 2)
    else:
        result = layers.batch_matmul(left, right)
    return result if bias is None else layers.add(result, bias)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    return as_matrices(_float_product, left, right)


def gemm(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    require_rank(floats(right).type, 2, "weights")
    left = moved_axis(left, -1, -2) if transA and left.type.rank > 1 else left
    right = transposed(right, 1, 0) if transB else right
    if addend is not None and beta != 1:
        addend = layers.multiply(addend, beta) if beta else None
    columns = right.shape[1]
    if addend is not None and alpha == 1 and addend.shape in ((columns,), (1, columns)):
        return as_matrices(partial(_float_product, bias=reshaped(addend, columns)), left, right)
    result = matmul(left, right)
    result = result if alpha == 1 else layers.multiply(result, alpha)
    return result if addend is None else layers.add(result, addend)


def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    """Multiply the operands in turn, summing over each letter as soon as no later term has it."""
    operands = [floats(each) for each in (first, *others)]
    terms, wanted = _letters(equation, operands)
    result, letters = _without_repeats(first, terms[0])
    for at, operand in enumerate(others, 1):
        later = set(wanted).union(*terms[at + 1 :])
        result, letters = _contracted(result, letters, *_without_repeats(operand, terms[at]), later)
    result, letters = _summed(result, letters, set(wanted))
    return transposed(result, *map(letters.index, wanted))


def _letters(equation: str, operands: list[Tensor]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result. Digits stand for the axes of an ellipsis."""
    sources, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, longest = [], ""
    for term, operand in zip(sources.split(","), operands, strict=True):
        digits = string.digits[: max(operand.type.rank - len(term) + 3, 0)][::-1] if "..." in term else ""
        terms.append(term.replace("...", digits))
        longest = max(longest, digits, key=len)
        require(len(terms[-1]) == operand.type.rank, f"the term {term!r} does not fit {operand.type}")
    once = sorted(letter for letter in sources if letter.isalpha() and sources.count(letter) == 1)
    return terms, wanted.replace("...", longest) if arrow else longest + "".join(once)


def _without_repeats(data: Tensor, letters: str) -> tuple[Tensor, str]:
    """A letter that a term repeats picks a diagonal."""
    while repeated := next((letter for letter in letters if letters.count(letter) > 1), ""):
        for _ in range(2):
            at = letters.index(repeated)
            data, letters = moved_axis(data, at, -1), letters[:at] + letters[at + 1 :] + " "
        *outer, rows, columns = data.shape
        require(rows == columns, f"its letter {repeated!r} has two extents")
        data = taken(reshaped(data, *outer, rows * rows), np.arange(rows) * (rows + 1), len(outer))
        letters = letters[:-2] + repeated
    return data, letters


def _summed(data: Tensor, letters: str, kept: set[str]) -> tuple[Tensor, str]:
    axes = [at for at, letter in enumerate(letters) if letter not in kept]
    return layers.total(data, axes=axes) if axes else data, "".join(each for each in letters if each in kept)


def _contracted(left: Tensor, ours: str, right: Tensor, theirs: str, later: set[str]) -> tuple[Tensor, str]:
    left, ours = _summed(left, ours, later | set(theirs))
    right, theirs = _summed(right, theirs, later | set(ours))
    batch = [each for each in ours if each in theirs and each in later]
    depth = [each for each in ours if each in theirs and each not in later]
    rows, columns = (
        [each for each in ours if each not in theirs],
        [each for each in theirs if each not in ours],
    )

    def extents(data: Tensor, letters: str, chosen: list[str]) -> list[int]:
        return [data.shape[letters.index(each)] for each in chosen]

    def matrices(data: Tensor, letters: str, down: list[str], across: list[str]) -> Tensor:
        ordered = transposed(data, *map(letters.index, batch + down + across))
        sides = (math.prod(extents(data, letters, each)) for each in (down, across))
        return reshaped(ordered, *extents(data, letters, batch), *sides)

    result = _float_product(matrices(left, ours, rows, depth), matrices(right, theirs, depth, columns))
    shape = *result.shape[:-2], *extents(left, ours, rows), *extents(right, theirs, columns)
    return reshaped(result, *shape), "".join(batch + rows + columns)


TRANSLATIONS: dict[str, Translation] = {"Einsum": einsum, "Gemm": gemm, "MatMul": matmul}
