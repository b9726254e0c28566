"""Write what `byoc demo` prints into the README: `python -m tests.cli.demo_output`."""

import re
import subprocess
import sys
from pathlib import Path

README = Path(__file__).parents[2] / "README.md"
SHOWN = re.compile(r"(?<=^\$ byoc demo\n).*?(?=^```)", re.DOTALL | re.MULTILINE)

if __name__ == "__main__":
    printed = subprocess.check_output([sys.executable, "-m", "byoc", "demo"], cwd=README.parent, text=True)
    if "hub cannot be reached" in printed:
        sys.exit("the README shows the trained model, which could not be fetched")
    README.write_text(SHOWN.sub(lambda _: printed, README.read_text(), count=1))
