"""Shell completion of sandbox names. Typer completes the commands and flags itself."""

import json
import re
from contextlib import closing, suppress

from ..client.transport import Call, Request, Transport
from ..errors import SandboxdError
from ..names import NAME_REGEX

TIMEOUT = 1


def sandbox_names(incomplete: str) -> list[str]:
    """Return the names of the sandboxes that start with `incomplete`.

    The list is empty if the daemon is down or slow, because an error message would land in the middle of the
    user's command line.
    """
    request = Request("GET", "/sandboxes", {"prefix": incomplete, "limit": 1000})
    with suppress(SandboxdError, ValueError, OSError, KeyError, TypeError):
        transport = Transport(None, None, retries=0, timeout=TIMEOUT)
        with closing(transport.http):
            items = transport.call(Call(request, lambda reply: json.loads(reply.content)["items"]))
        names = sorted(item["name"] for item in items)
        if all(re.fullmatch(NAME_REGEX, name) for name in names):  # zsh evaluates what we print
            return names
    return []
