"""What the shell's Tab key offers beyond the commands and flags that Typer knows."""

from contextlib import closing, suppress

from pydantic import BaseModel

from ..client.methods import reply
from ..client.transport import Call, Request, Transport
from ..errors import SandboxdError
from ..models import Name, Page

TIMEOUT = 1


class _Named(BaseModel):
    name: Name  # checked, since zsh evaluates what we print


def sandbox_names(incomplete: str) -> list[str]:
    """None if the daemon is away or slow: an error would land in the middle of the user's line."""
    request = Request("GET", "/sandboxes", {"prefix": incomplete, "limit": 1000})
    with suppress(SandboxdError, ValueError, OSError):
        transport = Transport(None, None, retries=0)
        with closing(transport.http):
            transport.http.timeout = TIMEOUT
            return sorted(item.name for item in transport.call(Call(request, reply(Page[_Named]))).items)
    return []
