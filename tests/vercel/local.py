"""Import this before Vercel's SDK is used. It makes the test's daemon the SDK's default server."""

import os

from vercel.sandbox._internal import options

assert os.environ["SANDBOXD_URL"].startswith("http://127.0.0.1:"), "run the suites through test_sdk.py"

BASE_URL = options.DEFAULT_SANDBOX_API_BASE_URL = f"{os.environ['SANDBOXD_URL']}/vercel"
