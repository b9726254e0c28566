"""Find the operators of a file that byoc lacks."""

from byoc.ir import quoted
from byoc.tflite import variables
from byoc.tflite.container import Container, OperatorEntry
from byoc.tflite.folding import FOLDED
from byoc.tflite.operators import CUSTOM_DEFAULTS, ROWS
from byoc.tflite.schema import DTYPES_BY_NAME


def lack(file: Container, entry: OperatorEntry) -> str | None:
    """What byoc lacks to run an operator, going by its code and its types alone."""
    if entry.is_custom and entry.code not in CUSTOM_DEFAULTS:
        return f"custom operator {quoted(entry.code)}"
    if entry.code not in ROWS:
        return None if entry.code in FOLDED or entry.code in variables.ARITIES else entry.code
    names = {index: file.type_name(index) for index in (*entry.inputs, *entry.outputs) if index != -1}
    row, strange = ROWS[entry.code], sorted(set(names.values()) - DTYPES_BY_NAME.keys())
    data = names.get(dict(enumerate(entry.inputs)).get(row.operands[row.op.data_operand], -1))
    if data and not strange and DTYPES_BY_NAME[data] not in row.op.types:
        strange = [data]
    if strange:
        return f"{entry.code} on {' and '.join(strange)}"
    result = names.get(entry.outputs[0]) if entry.outputs else None
    if data and result and data != result and "output" in row.fields and "dtype" not in row.fields:
        return f"{entry.code} from {data} to {result}"
    return None
