"""TVM's own Verilated adder, built by its script from the sources beside the shared data."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from byoc import cache
from byoc.rtl.building.cxx import identity
from byoc.rtl.building.toolchain import toolchain


def tvm_adder(shared_data, lanes):
    """The library's path. It is kept in the cache, since it takes many seconds to compile."""
    sources, tools = shared_data.parent / "rtl" / "tvm-adder", toolchain()

    def build(entry):
        with tempfile.TemporaryDirectory() as scratch:
            # The script calls g++, which a machine may have only under another name.
            compiler = Path(scratch, "g++")
            compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(str(tools.compiler.path))} "$@"\n')
            compiler.chmod(0o755)
            path = os.pathsep.join([scratch, str(tools.verilator.path.parent), os.environ["PATH"]])
            command = ["bash", sources / "build.sh", tools.verilator.path, str(lanes), entry / "lib adder.so"]
            subprocess.run(command, env=os.environ | {"PATH": path}, check=True)

    files = cache.digest_of_files(filter(Path.is_file, sources.rglob("*")))
    return cache.entry("tests", cache.digest(identity(tools), files, str(lanes)), build) / "lib adder.so"
