"""`e2b-env`: points E2B's SDKs at this daemon."""

import shlex

from ...client.discovery import find_token, find_url
from ...names import to_e2b_key
from ..output.stdio import print_line


def print_variables() -> None:
    """Print the variables that make E2B's SDKs use this daemon and your token.

    To set them: eval "$(sandboxd e2b-env)"
    """
    url = find_url().rstrip("/")
    variables = {
        "E2B_API_URL": f"{url}/e2b",
        "E2B_SANDBOX_URL": f"{url}/e2b",
        "E2B_API_KEY": to_e2b_key(find_token().strip()),
    }
    for name, value in variables.items():
        print_line(f"export {name}={shlex.quote(value)}")
