"""Write the table in docs/operators.md from the importer's rows and the targets' own patterns.

python -m tests.tflite.operator_table
"""

from pathlib import Path

import byoc
from byoc.compiler import plan
from byoc.ops import reshape
from byoc.tflite.folding import FOLDED
from byoc.tflite.operators import ROWS
from tests.tflite.cases import build

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARK = "<!-- The rest is written by: python -m tests.tflite.operator_table -->"
TARGETS = ("npu", "vadd")
SHORT = {
    "float32": "f32",
    "float16": "f16",
    "uint8": "u8",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
}


def best_share(target, graphs):
    """2 if the target does all the work of some graph, 1 if it does a part, else 0. A reshape is no work."""
    owners = [
        {
            owner
            for owner, region in plan(graph, [target]).regions
            if any(node.op is not reshape for node in region.nodes)
        }
        for graph in graphs
    ]
    return max((target in each) + (each == {target}) for each in owners)


def line(code, targets):
    names = {dtype: SHORT.get(dtype.name, dtype.name) for dtype in ROWS[code].op.types}
    graphs = {dtype: [build(code, dtype, seed)[0] for seed in range(12)] for dtype in names}
    cells = [f"`{code}`", " ".join(names.values())]
    for target in targets:
        shares = {name: best_share(target, graphs[dtype]) for dtype, name in names.items()}
        cells.append(" ".join(name if share == 2 else f"({name})" for name, share in shares.items() if share))
    return f"| {' | '.join(cells)} |"


def page():
    targets = [byoc.target(name) for name in TARGETS]
    lines = [
        f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n",
        f"| operator | cpu | {' | '.join(TARGETS)} |",
        "|---" * (len(TARGETS) + 2) + "|",
        *(line(code, targets) for code in sorted(ROWS)),
        f"\nThese become constants on import: {', '.join(f'`{code}`' for code in FOLDED)}.\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
