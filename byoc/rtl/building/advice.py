"""Say what is behind Verilator's refusal of a design, and the way out, where its own words do not."""

import re

from byoc.rtl.building.lookup import VERILOG_SUFFIXES
from byoc.rtl.building.sources import VHDL_SUFFIXES, require_verilog
from byoc.rtl.building.verilog import Verilog

# The names of each vendor's primitives, and where their simulation models are.
_VENDORS = {
    "AMD (Xilinx)": (
        r"DSP[45]8\w*|RAMB\d+\w*|RAM\d+[MX]\w*|URAM288\w*|FIFO\d+E?\d?|BUF[GHR]\w*|[IO]+BUF\w*|[IO]DDR\w*"
        r"|MMCM\w+|PLLE\d\w+|FD[CPRS]E|LUT[1-6](_2)?|CARRY[48]|MUXF[789]|SRLC?\d+E|xpm_\w+",
        "Vivado has them in data/verilog/src/unisims and data/ip/xpm, and Yosys some in xilinx/cells_sim.v",
    ),
    "Intel (Altera)": (
        r"alt(syncram|pll|dpram|mult\w+|ddio\w+|shift_taps|era_\w+)|lpm_\w+|[sd]cfifo\w*"
        r"|(cyclone|stratix|arria|twentynm)\w+",
        "Quartus has them in eda/sim_lib",
    ),
    "Lattice": (
        r"SB_[A-Z]\w+|EHXPLL\w|P?DPW?16K\w?|MULT\d+X\d+\w*|TRELLIS_\w+",
        "Yosys has some in ice40/cells_sim.v and ecp5/cells_sim.v",
    ),
}
_WAYS_OUT = {
    r"Error-NOTIMING": 'To simulate waits and delays, give the design flags=["--timing"].',
    r"Error-BLKANDNBLK": (
        'If the two assignments never reach the same bits, give the design flags=["-Wno-BLKANDNBLK"].'
    ),
    r"Interfaced port on top level": (
        "byoc wraps interface ports only where the top module is in a listed file and declares them in its "
        "header. List its file, or put it in a module with plain ports and make that the top."
    ),
}


def advice(design: Verilog, output: str) -> list[str]:
    """Sentences to follow Verilator's errors. Raises if one of its files is not Verilog at all."""
    # An include, or a module that was found by its name, has not been looked at before.
    for file in design.reachable_files():
        if file.suffix in VERILOG_SUFFIXES:
            require_verilog(file)
    missing = dict.fromkeys(re.findall(r"Cannot find file containing module: '([\w$]+)'", output))
    return [
        *(_missing_module(design, name) for name in missing),
        *(way for sign, way in _WAYS_OUT.items() if re.search(sign, output)),
    ]


def _missing_module(design: Verilog, name: str) -> str:
    for file in design.search_path().find(name + suffix for suffix in VHDL_SUFFIXES):
        require_verilog(file)
    for vendor, (names, models) in _VENDORS.items():
        if re.fullmatch(names, name):
            return (
                f"{name} is a primitive of {vendor}, which their tools supply and Verilator does not. Add a "
                f"simulation model of it to the sources ({models}), or a module of your own with its ports."
            )
    return (
        f"No source has the module {name}. Add its file to the sources. If it is a vendor's primitive, a "
        "library cell or a generated core, add its simulation model, or a module of your own with its ports."
    )
