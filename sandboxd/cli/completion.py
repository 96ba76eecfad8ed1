"""Shell completion of sandbox names. Typer completes the commands and flags itself."""

from contextlib import closing, suppress

from pydantic import BaseModel

from ..client.methods import parse_as
from ..client.transport import Call, Request, Transport
from ..errors import SandboxdError
from ..models import Name, Page

TIMEOUT = 1


class _Named(BaseModel):
    name: Name  # validated, because zsh evaluates what we print


def sandbox_names(incomplete: str) -> list[str]:
    """Return the names of the sandboxes that start with `incomplete`.

    The list is empty if the daemon is down or slow, because an error message would land in the middle of the
    user's command line.
    """
    request = Request("GET", "/sandboxes", {"prefix": incomplete, "limit": 1000})
    with suppress(SandboxdError, ValueError, OSError):
        transport = Transport(None, None, retries=0)
        with closing(transport.http):
            transport.http.timeout = TIMEOUT
            return sorted(item.name for item in transport.call(Call(request, parse_as(Page[_Named]))).items)
    return []
