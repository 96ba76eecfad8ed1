"""Lists the running commands and terminals together, for callers that know them by pid."""

from collections.abc import Callable

from ..protocol.wire import Channel, Json, encode

MAX_SCRIPT = 4096
MAX_DETAILS = 1 << 20  # bytes of arguments and variables in one reply


def launch_of(request: Json) -> Json:
    """Return how a command or a terminal was asked to start."""
    script = (request["command"] or "")[:MAX_SCRIPT]
    argv = request.get("argv") or (["bash", "-c", script] if script else ["bash", "-i"])
    return {"argv": argv, "cwd": request["cwd"], "env": request["env"]}


class Processes:
    def __init__(self, *sources: Callable[[], list[Json]]) -> None:
        self._sources = sources

    async def describe(self, channel: Channel, request: Json) -> Json:
        """List all processes, or the one with `pid`. Once the reply is large, only programs are named."""
        items, room = [], MAX_DETAILS
        for item in (item for source in self._sources for item in source()):
            if request["pid"] in (None, item["pid"]):
                room -= len(encode(item))
                items.append(item if room > 0 else item | {"argv": [item["argv"][0][:200]], "env": {}})
        return {"items": items}
