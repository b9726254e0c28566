"""`byoc sweep` of MobileNet v1 on `npu` at five lane counts, from an empty build cache and a warm one.

No stored point is reused: the warm sweep simulates and verifies all five again. The peer is one
inference in LiteRT's reference kernels. With a folder as its argument, it leaves the report there.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import byoc
from benchmarks.timing import DATA, litert, model_path, race
from byoc import cache, rtl
from byoc.inputs import seeded_inputs

TARGET_SECONDS = {"empty": 180, "warm": 30}


def main() -> None:
    model = model_path("mobilenet_v1_1.0_224_quant")
    peer = race({"litert": litert(model, seeded_inputs(byoc.load(model)), reference=True)}, rounds=3)[
        "litert"
    ]
    rtl.tool("verilator")
    with tempfile.TemporaryDirectory() as folder:
        if (tools := cache.root() / "tools").exists():
            (Path(folder) / "tools").symlink_to(tools)
        command = [sys.executable, "-m", "byoc", "sweep", model, DATA / "images" / "elephant-299.jpg"]
        command += ["--target", "npu", "-p", "lanes=4,8,16,32,64", "--jobs", "2", "--fresh"]
        command += ["--out", sys.argv[1] if len(sys.argv) > 1 else Path(folder) / "out"]
        for state, target in TARGET_SECONDS.items():
            start = time.perf_counter()
            ran = subprocess.run(
                command, env={**os.environ, "BYOC_CACHE_DIR": folder}, capture_output=True, text=True
            )
            seconds = time.perf_counter() - start
            if ran.returncode:
                sys.exit(ran.stderr)
            ratio = f"{seconds / peer:,.0f}x LiteRT's reference kernels ({peer * 1000:.0f} ms)"
            print(f"{state} cache: {seconds:.1f} s (target: {target}), {ratio}")
    print(f"\n{ran.stdout}")


if __name__ == "__main__":
    main()
