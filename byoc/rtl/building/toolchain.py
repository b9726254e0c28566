"""Find Verilator, a C++ compiler, Icarus and Yosys on PATH, or install them from conda-forge."""

import os
import platform
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from byoc import cache
from byoc.errors import DownloadError, ToolError
from byoc.rtl.building.programs import Tool, Toolchain
from byoc.rtl.building.trial import trial_failure


@dataclass(frozen=True)
class Requirement:
    """The oldest version of a program that will do, and what to install when there is none."""

    oldest: str
    version_flag: str
    packages: tuple[str, ...]


_OLDEST_GLIBC = "2.17"
"""Machines that share a home folder share its tools, so they are installed for the oldest Linux."""

# conda-forge's Verilator brings its g++. lz4-c and zlib are for FST waveforms.
REQUIREMENTS = {
    "verilator": Requirement(
        "5.036",
        "--version",
        (
            *("verilator 5.052.*", "gxx_impl_{platform} 16.*", f"sysroot_{{platform}} {_OLDEST_GLIBC}.*"),
            *("lz4-c", "zlib"),
        ),
    ),
    "iverilog": Requirement("12.0", "-V", ("iverilog 13.*",)),
    "yosys": Requirement("0.69", "-V", ("yosys 0.69.*",)),
    "cxx": Requirement("9", "-dumpversion", ()),  # g++ and clang++ both have all of C++17 by then.
}


def tool(name: str) -> Path:
    """The path of "verilator", "iverilog" or "yosys", which is installed first if need be."""
    if name not in ("verilator", "iverilog", "yosys"):
        raise ToolError(f'the tool is "verilator", "iverilog" or "yosys", not {name!r}')
    return (toolchain().verilator if name == "verilator" else require(name)).path


def require(name: str) -> Tool:
    return find(name) or _installed(name, _install(name))


def find(name: str) -> Tool | None:
    """The program that would be used, unless it has yet to be installed."""
    if found := _named(name) or _on_path(name):
        return found
    prefix = _prefix(name)
    return _installed(name, prefix) if prefix else None


def toolchain() -> Toolchain:
    """Verilator and a compiler, which are installed first if need be."""
    if sys.platform != "linux":
        raise ToolError("byoc simulates RTL on Linux only; use a Linux container, or WSL on Windows")
    found = find_toolchain()
    if found is None:
        _install("verilator")
        found = find_toolchain()
    assert found is not None
    return found


def find_toolchain(try_again: bool = False) -> Toolchain | None:
    """The first pair from PATH that can build a design, else the pair in the cache.

    A tool that the user names takes its place in either. `try_again` repeats the trials that failed.
    """
    if sys.platform != "linux":
        return None
    verilator, compiler, prefix = _named("verilator"), _named("cxx"), _prefix("verilator")
    if verilator and compiler:
        return Toolchain(verilator, compiler, _root_of(verilator))
    if own_verilator := verilator or _on_path("verilator"):
        compilers = [compiler] if compiler else (_on_path("cxx", program) for program in ("g++", "clang++"))
        for own_compiler in filter(None, compilers):
            pair = Toolchain(own_verilator, own_compiler, _root_of(own_verilator))
            # A pair may have been mended since it failed, which would save the download.
            if not trial_failure(pair, try_again or prefix is None):
                return pair
    if prefix is None:
        return None
    root = _root_of(verilator) if verilator else prefix / "share" / "verilator"
    return Toolchain(
        verilator or _installed("verilator", prefix), compiler or _installed_compiler(prefix), root
    )


@lru_cache
def _version(path: str, flag: str) -> str:
    found = re.search(r"\d+(\.\d+)*", Tool(Path(path), "", "").ask(flag))
    return found[0] if found else ""


def _probe(name: str, program: str, origin: str) -> Tool | None:
    path = shutil.which(os.path.expanduser(program))  # noqa: PTH111
    if path is None:
        return None
    return Tool(Path(path).absolute(), _version(path, REQUIREMENTS[name].version_flag), origin)


def _named(name: str) -> Tool | None:
    """The program that an environment variable names. It is an error if that one will not do."""
    variable, oldest = f"BYOC_{name.upper()}", REQUIREMENTS[name].oldest
    if not (program := os.environ.get(variable)):
        return None
    if not (found := _probe(name, program, variable)):
        raise ToolError(f"{variable} names {program}, which is no program")
    if not found.is_at_least(oldest):
        version = found.version or "unknown"
        raise ToolError(
            f"{variable} names {program}, which is version {version}; byoc needs {oldest} or later"
        )
    return found


def _on_path(name: str, program: str = "") -> Tool | None:
    found = _probe(name, program or name, "PATH")
    return found if found and found.is_at_least(REQUIREMENTS[name].oldest) else None


@lru_cache
def _root_of(verilator: Tool) -> Path:
    return Path(verilator.ask("--getenv", "VERILATOR_ROOT"))


def _tools_folder() -> Path:
    """The cache, unless its path has a space, from which conda-forge's g++ cannot run."""
    if not re.search(r"\s", str(cache.root().resolve())):
        return cache.root()
    temporary = tempfile.gettempdir()
    folder = Path("/tmp" if re.search(r"\s", temporary) else temporary) / f"byoc-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ToolError(f"{folder} is not private to you; set BYOC_CACHE_DIR to a path with no space")
    return folder


def _key(name: str) -> str:
    return f"{name}-{cache.digest(*REQUIREMENTS[name].packages, platform.machine())[:8]}"


def _prefix(name: str) -> Path | None:
    return cache.find("tools", _key(name), base=_tools_folder())


def _package_version(prefix: Path, package: str) -> str:
    return (
        next((prefix / "conda-meta").glob(f"{package}-[0-9]*.json")).name.rsplit("-", 2)[1].replace("_", ".")
    )


@lru_cache
def _installed(name: str, prefix: Path) -> Tool:
    return Tool(prefix / "bin" / name, _package_version(prefix, name), "conda-forge")


@lru_cache
def _installed_compiler(prefix: Path) -> Tool:
    return Tool(next((prefix / "bin").glob("*-g++")), _package_version(prefix, "gxx_impl_*"), "conda-forge")


def _install(name: str) -> Path:
    return cache.entry("tools", _key(name), lambda prefix: _download(name, prefix), base=_tools_folder())


def _has_event_loop() -> bool:
    """A notebook's thread runs one already, and cannot start another."""
    import asyncio

    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _download(name: str, prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import rattler

    needs, downloads = REQUIREMENTS[name], _tools_folder() / "conda"
    what = f"{name} {needs.oldest} or later" + (" with a C++ compiler" if name == "verilator" else "")
    print(f"byoc: found no {what}; installing it from conda-forge into {prefix}, once", file=sys.stderr)

    async def install() -> None:
        specs = [spec.format(platform=rattler.Subdir.current()) for spec in needs.packages]
        glibc = rattler.Override.string(_OLDEST_GLIBC) if sys.platform == "linux" else None
        machine = rattler.VirtualPackageOverrides(libc=glibc)
        records = await rattler.solve(
            [os.environ.get("BYOC_CONDA_CHANNEL") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(machine),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"byoc: fetching {len(records)} packages, {megabytes:,.0f} MB", file=sys.stderr)
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
        )

    try:
        if _has_event_loop():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, install()).result()
        else:
            asyncio.run(install())
    except Exception as error:  # rattler's exceptions share no base
        raise DownloadError(
            f"cannot install {name} from conda-forge: {str(error).splitlines()[0]}. Put {what} on PATH, "
            "or run `byoc doctor --fetch` while online"
        ) from error
