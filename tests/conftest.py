import ctypes
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.shared_data)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real models and photos beside the checkout. CI does not pass without it."""
    if not SHARED_DATA.is_dir():
        if os.environ.get("BYOC_REQUIRE_TEST_DATA"):
            pytest.fail(f"{SHARED_DATA} is missing")
        pytest.skip(f"{SHARED_DATA} is missing")
    return SHARED_DATA


@pytest.fixture
def c_library(tmp_path):
    """Builds and loads C source, with the compiler that byoc itself uses."""
    from byoc.rtl.building.toolchain import toolchain

    def build(source):
        (tmp_path / "library.c").write_text(source)
        command = [toolchain().compiler.path, "-x", "c", "-shared", "-fPIC", "library.c", "-o", "library.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return ctypes.CDLL(tmp_path / "library.so")

    return build


def pytest_sessionstart():
    # A shell starts its background jobs deaf to Ctrl-C, and the tests of Ctrl-C would then never end.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
