import os
import shutil

import pytest

from tests.chromium import Chromium

# Before NumPy, PyTorch and Flower are imported. Threads only slow such small models down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the page is tested in Chromium, and there is no `chromium` on PATH")
    browser = Chromium(program, tmp_path_factory.mktemp("profile"))
    try:
        browser.open_tab()
        yield browser
    finally:
        browser.close()
