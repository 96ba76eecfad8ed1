"""Services: commands that start at each wake, restart after a crash, and stop before other processes."""

import asyncio

from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..state.events import Events
from ..state.quota import DiskQuota
from ..system import pids
from .launch import Launcher
from .service import Service


class Services:
    def __init__(self, launcher: Launcher, activity: Activity, disk: DiskQuota, events: Events) -> None:
        self.wanted: dict[str, Json] = {}
        self._parts = launcher, activity, disk, events
        self._activity = activity
        self._services: dict[str, Service] = {}
        self._lock = asyncio.Lock()
        activity.service_pids = self._pids
        events.failing_services = self._failing

    async def apply(self) -> None:
        """Start and stop services to match `wanted`. A service with unchanged settings is left alone.

        In a paused sandbox nothing happens, so call this again at the resume.
        """
        async with self._lock:
            if self._activity.paused:
                return
            stale = [s for name, s in self._services.items() if s.spec != self.wanted.get(name)]
            await _stop_in_order(stale)
            for name in self._services.keys() - self.wanted.keys():
                self._services.pop(name).delete_log()
            for name in self.wanted:
                if name not in self._services:
                    self._services[name] = Service(name, *self._parts)
            if not self._activity.sealed:
                for name, spec in self.wanted.items():
                    self._services[name].start(
                        spec, [self._services[other] for other in spec.get("after", [])]
                    )

    async def stop_all(self) -> None:
        async with self._lock:
            await _stop_in_order(list(self._services.values()))
            for service in self._services.values():
                service.save_log()

    def holds_back(self, port: int) -> bool:
        """Whether a connection to a port should wait for a readiness check, even if the port is open."""
        return any(service.spec.get("ready") and service.is_starting() for service in self._may_serve(port))

    def why_closed(self, port: int) -> str | None:
        """Name a service that keeps crashing, unless another service is starting and may yet help."""
        failing = next(filter(None, (service.cause_of_failure() for service in self._may_serve(port))), None)
        if not failing or any(service.is_starting() for service in self._services.values()):
            return None
        name, state, code = (failing.summary.get(key) for key in ("name", "state", "exit_code"))
        last_run = "It could not be started" if code is None else f"Its last exit code was {code}"
        return f"The service {name!r} keeps crashing, and is `{state}`. {last_run}. See its log."

    def _may_serve(self, port: int) -> list[Service]:
        """Return the services whose readiness check names the port, or else those whose check names none."""
        ports = {
            service: (service.spec.get("ready") or {}).get("port") for service in self._services.values()
        }
        return [s for s in ports if ports[s] == port] or [s for s in ports if ports[s] is None]

    async def describe(self, channel: Channel, request: Json) -> Json:
        return {"items": [service.summary for service in self._services.values()]}

    async def restart(self, channel: Channel, request: Json) -> Json:
        async def restart() -> None:
            async with self._lock:
                await service.stop()
            await self.apply()

        service = self._get(request["name"])
        await asyncio.shield(restart())  # a cancelled call must not leave the service stopped
        return service.summary

    async def read_log(self, channel: Channel, request: Json) -> Json:
        log = self._get(request["name"]).log
        await channel.send(b"")
        await log.send(channel, request["since"], follow=request["follow"])
        return {}

    def _get(self, name: str) -> Service:
        if name not in self._services:
            raise Refusal("service_not_found", f"The sandbox has no service {name!r}.")
        return self._services[name]

    def _failing(self) -> list[str]:
        return sorted(name for name, service in self._services.items() if service.keeps_crashing)

    def _pids(self) -> set[int]:
        children = [child for s in self._services.values() for child in (s.child, s.check_child) if child]
        return {process.pid for child in children for process in pids.command_tree(child.pid, child.mark)}


async def _stop_in_order(services: list[Service]) -> None:
    """Stop services at the same time, except that each waits for those that come `after` it."""

    async def stop(service: Service) -> None:
        name = service.summary["name"]
        await asyncio.gather(*(stops[other] for other in services if name in other.spec.get("after", [])))
        await service.stop()

    stops = {service: asyncio.create_task(stop(service)) for service in services}
    await asyncio.gather(*stops.values())
