"""Write the Verilog package and the manual's tables that restate `isa`. Run it in a checkout."""

from collections.abc import Iterator
from pathlib import Path

from byoc.accelerators.npu import isa

PACKAGE = Path("hw/npu/npu_isa_pkg.sv")
MANUAL = Path("docs/npu-isa.md")
TABLES_FOLLOW = "<!-- The rest is written by `python -m byoc.accelerators.npu.generate`. -->\n"
CONSTANTS = [name for name, value in vars(isa).items() if name.isupper() and type(value) is int]
ENUMS: dict[type[isa.Documented], int] = {
    isa.Engine: 2,
    isa.Base: 2,
    isa.Place: 2,
    isa.Mode: 3,
    isa.Formula: 3,
    isa.Fault: 3,
    isa.Register: 8,
    isa.CounterId: 3,
}
RECORDS: list[type[isa.Record]] = [isa.Scale, isa.Header, isa.Command, isa.Transfer, isa.Compute]


def _verilog_type(field: isa.BitField) -> str:
    if issubclass(field.kind, isa.Record):
        return f"{field.kind.__name__.lower()}_t"
    return f"logic{' signed' * field.signed}{f' [{field.width - 1}:0]' * (field.width > 1)}"


def _package_lines() -> Iterator[str]:
    yield "// Written by `python -m byoc.accelerators.npu.generate` from isa.py. Edit that instead."
    yield "package npu_isa_pkg;"
    yield "  /* verilator lint_off UNUSEDPARAM */"
    yield from (f"  localparam int {name} = {getattr(isa, name)};" for name in CONSTANTS)
    yield f"  localparam int COUNTERS = {len(isa.CounterId)};"
    yield f"  localparam int TRANSFER_BEATS = {isa.Transfer.most_beats()};"
    yield f"  localparam int COMPUTE_BEATS = {isa.Compute.most_beats()};"
    for enum, width in ENUMS.items():
        yield ""
        for member in enum:
            name = f"{enum.__name__.removesuffix('Id').upper()}_{member.name}"
            yield f"  localparam logic [{width - 1}:0] {name} = {width}'d{member.value};"
    for record in RECORDS:
        yield "\n  typedef struct packed {"
        yield from (f"    {_verilog_type(field)} {field.name};" for field in reversed(isa.layout(record)))
        yield f"  }} {record.__name__.lower()}_t;"
    yield "  /* verilator lint_on UNUSEDPARAM */"
    yield "endpackage"


def _table_lines() -> Iterator[str]:
    for record in RECORDS:
        yield f"\n## {record.__name__}\n\n{record.__doc__}\n\n| bits | field | meaning |\n|---|---|---|"
        inherited = len(isa.layout(record.__mro__[1]))
        for field in isa.layout(record)[inherited:]:
            place = f"{field.position + field.width - 1}:" * (field.width > 1) + str(field.position)
            yield f"| {place} | `{field.name}`{' (signed)' * field.signed} | {field.meaning} |"
    for enum in ENUMS:
        yield f"\n## {enum.__name__.removesuffix('Id')}s\n\n| value | name | meaning |\n|---|---|---|"
        for member in enum:
            value = f"{member.value:#04x}" if enum is isa.Register else member.value
            yield f"| {value} | `{member.name.lower()}` | {member.meaning} |"


def generated(root: Path) -> dict[Path, str]:
    """What each generated file of a checkout should hold."""
    prose, _, _ = (root / MANUAL).read_text().partition(TABLES_FOLLOW)
    return {
        root / PACKAGE: "\n".join(_package_lines()) + "\n",
        root / MANUAL: prose + TABLES_FOLLOW + "\n".join(_table_lines()) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated(Path()).items():
        path.write_text(text)
