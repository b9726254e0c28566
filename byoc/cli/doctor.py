"""`byoc doctor`"""

import platform
from typing import TYPE_CHECKING, Annotated

import typer

from byoc.cli.output import note, print_table, say
from byoc.errors import DownloadError, ToolError

if TYPE_CHECKING:
    from byoc.rtl.building.programs import Tool

_ON_DEMAND = "installed when first needed, or by --fetch"


def doctor(
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Fill the cache with tools and models, for use offline.")
    ] = False,
) -> None:
    """Show which tools byoc uses, and which are missing."""
    from importlib.metadata import PackageNotFoundError, version

    from byoc import cache
    from byoc.rtl.building import toolchain

    if fetch:
        _fetch()

    def row(name: str, use: str, tool: "Tool | None") -> list[str]:
        return (
            [name, use, tool.version, f"{tool.path} ({tool.origin})"]
            if tool
            else [name, use, "missing", _ON_DEMAND]
        )

    pair = toolchain.find_toolchain(try_again=True)
    rows = [
        row("Verilator", "RTL targets", pair.verilator if pair else None),
        row("C++ compiler", "RTL targets", pair.compiler if pair else None),
        row("Icarus", "cocotb benches", toolchain.find("iverilog")),
        row("Yosys", "sweep --area", toolchain.find("yosys")),
    ]
    for package, use, extra in (
        ("llvmlite", "CPU code", ""),
        ("cocotb", "benches", "cocotb"),
        ("dask", "sweep --cluster", "cluster"),
    ):
        try:
            rows.append([package, use, version(package), "Python package"])
        except PackageNotFoundError:
            rows.append(
                [
                    package,
                    use,
                    "missing",
                    f"install byoc with its {extra} extra" if extra else "install byoc again",
                ]
            )
    say(
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}; cache in "
        f"{cache.root()}"
    )
    print_table(["tool", "for", "version", "from"], rows)


def _fetch() -> None:
    import byoc.api
    from byoc import plugins, rtl

    for name in ("verilator", "iverilog", "yosys"):
        try:
            rtl.tool(name)
        except (DownloadError, ToolError) as error:
            note(f"not fetched: {error}")
    for name in plugins.installed("models"):
        try:
            note(f"{name} is in {byoc.api.model_path(name)}")
        except DownloadError as error:
            note(f"not fetched: {error}")
