"""Rename the ports in Verilator's C++, so that a port may have any name.

Verilator makes each port a member of its module's class, where the name may be taken: by a method such
as `trace` or `eval`, or by a macro such as `errno`. The names in waveforms and messages do not change.
"""

import re
from pathlib import Path

# What comes just before a member's name.
_DECLARATIONS = (
    r"VL_(?:IN|OUT)\w*\(\(?&?",
    r"^ +(?:[CSIQ]Data|Vl\w+<.*>|double|std::string)(?:/\*.*\*/)? &?",
)
_USES = (
    r"(?:\bvlSelfRef|\bTOP\w*|&top)\.",
    r"(?<!vlSymsp)->",
    r"offsetof\(\w+, ",
    r"^ +, (?=(?P<reference>\w+)\{vlSymsp->TOP\.(?P=reference)\})",
)
# Strings, and the places where Verilator uses members of its own.
_KEPT = r'"(?:\\.|[^"\\\n])*"|= vlSelf->vlSymsp;|HASH\(vlSelf->vlNamep\)|return TOP\.vlNamep;'


def rename_ports(folder: Path) -> None:
    """Put a prefix before each port of each module in the C++ files of a folder."""
    files = [file for file in folder.iterdir() if file.suffix in (".cpp", ".h", ".inc")]
    texts = {file: file.read_text("latin-1") for file in files}
    headers = "".join(text for file, text in texts.items() if file.suffix == ".h")
    declared = {found["name"] for found in _before_a_name(*_DECLARATIONS).finditer(headers)}
    # A name with two underscores is one that Verilator made up.
    ports = {name for name in declared if name and "__" not in name}
    for file, text in texts.items():
        places = _before_a_name(*_USES, *(_DECLARATIONS if file.suffix == ".h" else ()))
        renamed = places.sub(lambda found: found[0] + ("port__" if found["name"] in ports else ""), text)
        file.write_text(renamed, "latin-1")


def _before_a_name(*places: str) -> re.Pattern[str]:
    return re.compile(rf"{_KEPT}|(?:{'|'.join(places)})(?=(?P<name>\w++)(?!\())", re.MULTILINE)
