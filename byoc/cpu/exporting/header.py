"""The C header of an exported program."""

from collections.abc import Iterator, Sequence

from byoc.cpu.machine import Machine
from byoc.ir import Graph, Value

MARK = rb"/\* Made by `byoc export`"
_C_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
_RESET = """\
/* The model has state, which is {prefix}_STATE_BYTES bytes that need no alignment and may be copied.
 * Call this before the first run, and to start again. Each run that succeeds advances the state. */
void {name}_reset(void *state);

"""


def _string(text: str) -> str:
    """A literal in which a stranger's name stays text."""
    plain = b" _-./:;,[]()"
    data = text.encode(errors="replace")
    return '"' + "".join(chr(n) if bytes([n]).isalnum() or n in plain else f"\\{n:03o}" for n in data) + '"'


def _describe(macro: str, name: str, value: Value) -> Iterator[str]:
    yield f"#define {macro}_NAME {_string(name)}"
    yield f"#define {macro}_COUNT {value.type.size} /* {value.type} */"
    quant = value.type.quant
    if quant and quant.axis is None:
        yield f"#define {macro}_SCALE {quant.scale:.9e}f"
        yield f"#define {macro}_ZERO_POINT ({quant.zero_point})"


def c_header(
    name: str, graph: Graph, machine: Machine, workspace_bytes: int, state_bytes: int, errors: Sequence[str]
) -> str:
    prefix = name.upper()
    operands = [
        *((f"input{n}", "const ", value.name, value) for n, value in enumerate(graph.inputs)),
        *((f"output{n}", "", graph.output_names[n], value) for n, value in enumerate(graph.outputs)),
    ]
    macros = "\n".join(
        line
        for role, _, title, value in operands
        for line in _describe(f"{prefix}_{role.upper()}", title, value)
    )
    parameters = "".join(
        f"{const}{_C_TYPES.get(value.dtype.name, f'{value.dtype}_t')} *{role}, "
        for role, const, _, value in operands
    )
    reset = ""
    if graph.state:
        macros += f"\n#define {prefix}_STATE_BYTES {state_bytes}"
        parameters += "void *state, "
        reset = _RESET.format(name=name, prefix=prefix)
    cases = "".join(f"    case {status}: return {_string(text)};\n" for status, text in enumerate(errors, 1))
    features = ", ".join(machine.isa.features) or "nothing more"
    return f"""\
/* Made by `byoc export` for {machine.architecture}. The processor must have: {features}. */
#ifndef {prefix}_BYOC_H
#define {prefix}_BYOC_H

#include <stdint.h>

#define {prefix}_WORKSPACE_BYTES {workspace_bytes}
{macros}

#ifdef __cplusplus
extern "C" {{
#endif

{reset}/* Runs the program on the calling thread. Returns 0, or a status for {name}_error.
 * Arrays are in row-major order and must not overlap. The workspace needs no alignment or contents.
 * Calls with workspaces of their own may run at once. */
int {name}_run({parameters}void *workspace);

static inline const char *{name}_error(int status) {{
    switch (status) {{
{cases}    default: return "no error";
    }}
}}

#ifdef __cplusplus
}}
#endif
#endif
"""
