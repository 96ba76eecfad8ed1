"""Import this before E2B's SDK. It checks that the SDK will reach only the test's daemon."""

import os
from importlib.metadata import version

assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:"), "run the suites through test_sdks.py"

IS_CURRENT = tuple(map(int, version("e2b").split(".")[:2])) >= (2, 68)
