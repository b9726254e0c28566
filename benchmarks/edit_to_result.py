"""From saving a change to the scaffold's Verilog to a verified MobileNet v1 result, by the command line."""

import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import DATA, model_path
from byoc import cache
from byoc.rtl.scaffold import scaffold

TARGET_SECONDS = 5
EDITS = 3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        verilog, target, _ = scaffold(Path(folder))
        original = verilog.read_text()
        model, photo = model_path("mobilenet_v1_1.0_224_quant"), DATA / "images" / "elephant-299.jpg"

        def run() -> float:
            start = time.perf_counter()
            command = [sys.executable, "-m", "byoc", "run", model, photo, "--target", target]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            return time.perf_counter() - start

        run()
        unchanged, edited = [], []
        for _ in range(EDITS):
            # The sum is the same, but no earlier build has this C++.
            offset = secrets.randbelow(2**31)
            verilog.write_text(original.replace("= a + b;", f"= (a + {offset}) + (b - {offset});"))
            builds = set((cache.root() / "builds").glob("*/model.so"))
            edited.append(run())
            assert set((cache.root() / "builds").glob("*/model.so")) - builds, "the edit was not compiled"
            unchanged.append(run())

    print(f"after an edit: {statistics.median(edited):.1f} s (at most {TARGET_SECONDS} s)")
    print(f"with no edit:  {statistics.median(unchanged):.1f} s")


if __name__ == "__main__":
    main()
