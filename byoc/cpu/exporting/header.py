"""The C header of an exported program."""

import re
from collections.abc import Iterator, Sequence

from byoc.cpu.exporting.statuses import Statuses
from byoc.cpu.machine import Machine
from byoc.ir import Graph, Value

MARK = rb"/\* Made by `byoc export`"
_C_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double"}
_RESET = """\
/* The model has state, which is {prefix}_STATE_BYTES bytes that need no alignment and may be copied.
 * Call this before the first run, and to start again. Each run that succeeds advances the state. */
void {name}_reset(void *state);

"""
# The members are in the order of `DeviceField`.
_DEVICE = """\
#ifndef BYOC_DEVICE
#define BYOC_DEVICE
#include <stddef.h>

/* An accelerator. It must be able to read the inputs and this object's constants, and to read and write
 * the workspace. It does one run at a time. Any hook may be NULL, and each is given `context`. */
typedef struct {
    volatile void *registers;
    void *context;
    /* Called again and again while the accelerator works. It may sleep until the interrupt.
     * Return 0 to go on waiting, or anything else to give up the run. */
    int (*wait)(void *context);
    /* Write these bytes from the data cache back to memory, and return when they are there. */
    void (*clean)(void *context, const void *start, size_t bytes);
    /* Drop these bytes from the data cache. They start a line, and have their lines to themselves,
     * if lines have at most 64 bytes. */
    void (*invalidate)(void *context, void *start, size_t bytes);
    /* The address by which the accelerator reaches a pointer. Without this hook, the two are the same. */
    uint64_t (*address)(void *context, const void *pointer);
} byoc_device;
#endif

"""


def _string(text: str) -> str:
    """A literal in which a stranger's name stays text."""
    plain = b" _-./:;,[]()"
    data = text.encode(errors="replace")
    return '"' + "".join(chr(n) if bytes([n]).isalnum() or n in plain else f"\\{n:03o}" for n in data) + '"'


def _describe(macro: str, name: str, value: Value) -> Iterator[str]:
    yield f"#define {macro}_NAME {_string(name)}"
    yield f"#define {macro}_COUNT {value.type.size} /* {value.type} */"
    yield f"#define {macro}_BYTES {value.type.nbytes}"
    quant = value.type.quant
    if quant and quant.axis is None:
        yield f"#define {macro}_SCALE {quant.scale:.9e}f"
        yield f"#define {macro}_ZERO_POINT ({quant.zero_point})"


def c_header(
    name: str,
    graph: Graph,
    machine: Machine,
    workspace_bytes: int,
    state_bytes: int,
    devices: Sequence[str],
    statuses: Statuses,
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
    macros += "".join(f"\n#define {prefix}_{macro} {status}" for macro, status in statuses.names.items())
    handles = "".join(f", const byoc_device *to_{re.sub('[^A-Za-z0-9]', '_', each)}" for each in devices)
    at_once = " and accelerators" if devices else ""
    preamble = (_DEVICE if devices else "") + reset
    cases = "".join(
        f"    case {status}: return {_string(text)};\n" for status, text in enumerate(statuses.messages, 1)
    )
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

{preamble}/* Runs the program on the calling thread. Returns 0, or a status for {name}_error.
 * Arrays are in row-major order and must not overlap. The workspace needs no alignment or contents.
 * Calls with workspaces{at_once} of their own may run at once. */
int {name}_run({parameters}void *workspace{handles});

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
