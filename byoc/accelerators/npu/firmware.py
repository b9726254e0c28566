"""What `byoc export` takes from the NPU: how firmware runs a region, and the hardware to run it on."""

import re
from collections.abc import Iterator

from byoc import rtl
from byoc.accelerators.npu.codegen import Executable
from byoc.accelerators.npu.isa import BEAT_BYTES, BURST_BYTES, REPORT_BYTES, Base, CounterId, Fault, Register
from byoc.backend import Alarm, Bits, Block, Launch

# The fields of the status register.
RUNNING, FINISHED, FAULT_SHIFT = 1, 2, 4
FAULT_MASK = 7 << FAULT_SHIFT


def launch_of(image: Executable, lanes: int) -> Launch:
    bases = {
        Base.CONSTANTS: Block(data=image.constants, alignment=BEAT_BYTES),
        Base.INPUTS: Block(inputs=image.inputs, alignment=1),
        Base.OUTPUTS: Block(outputs=image.outputs),
        Base.WORKSPACE: Block(scratch_bytes=image.sizes[Base.WORKSPACE]),
    }
    return Launch(
        refusals=[
            Alarm("BUSY", "another run is under way", Bits(Register.STATUS, RUNNING, RUNNING)),
            Alarm(
                "WRONG_LANES",
                f"the NPU does not have the {lanes} lanes that the model was compiled for",
                Bits(Register.LANES, 0xFF, lanes, negated=True),
            ),
        ],
        start=[
            (Register.STREAM_ADDRESS, Block(data=image.stream, alignment=BURST_BYTES)),
            (Register.STREAM_BYTES, len(image.stream)),
            *((Register.BASES + 4 * base, block) for base, block in bases.items()),
            (Register.REPORTS, Block(scratch_bytes=image.reports_bytes, alignment=REPORT_BYTES)),
            (Register.START, 1),
        ],
        done=Bits(Register.STATUS, FINISHED, FINISHED),
        cancel=[(Register.STOP, 1)],
        faults=[
            Alarm(
                f"{fault.name}_FAULT", fault.meaning, Bits(Register.STATUS, FAULT_MASK, fault << FAULT_SHIFT)
            )
            for fault in Fault
            if fault is not Fault.NONE
        ],
        finish=[(Register.ACKNOWLEDGE, 1)],
    )


def _register_header(design: rtl.Design) -> Iterator[str]:
    yield "#ifndef NPU_REGISTERS_H\n#define NPU_REGISTERS_H\n"
    yield from (f"#define NPU_{name} {text}" for name, text in design.literals.items())
    yield "\n/* The registers have 32 bits. These are their offsets in bytes. */"
    for register in Register:
        yield f"#define NPU_REGISTER_{register.name} {register.value:#04x} /* {register.meaning} */"
    yield ""
    for base in Base:
        yield f"#define NPU_BASE_{base.name} {Register.BASES + 4 * base:#04x} /* {base.meaning} */"
    yield ""
    for counter in CounterId:
        offset = Register.COUNTERS + 8 * counter
        yield f"#define NPU_COUNTER_{counter.name} {offset:#04x} /* {counter.meaning} */"
    yield f"\n#define NPU_STATUS_RUNNING {RUNNING}u\n#define NPU_STATUS_FINISHED {FINISHED}u"
    yield f"#define NPU_STATUS_FAULT(status) (((status) & {FAULT_MASK:#x}u) >> {FAULT_SHIFT})"
    yield from (f"#define NPU_FAULT_{fault.name} {fault.value} /* {fault.meaning} */" for fault in Fault)
    yield "\n#endif\n"


def hardware_files(design: rtl.Design) -> dict[str, str]:
    """The sources, with the design's parameters as the top module's defaults, their list and a C header."""
    sources = {file.name: file.read_text() for file in design.files}
    top = f"{design.top}.sv"
    for name, text in design.literals.items():
        sources[top], count = re.subn(rf"(?<=parameter int {name} = )\d+", text, sources[top])
        assert count == 1, name
    listed = "".join(f"{name}\n" for name in sources)
    return sources | {f"{design.top}.f": listed, "npu_registers.h": "\n".join(_register_header(design))}
