"""The guest's main program: it accepts links, and passes each call to its operation's handler.

The operations are described in `protocol/operations.py`. Those that concern the whole guest are handled here.
"""

import asyncio
import os
import resource
import signal
import socket
import struct
import time
from contextlib import nullcontext
from weakref import WeakSet

from .fs.handlers import Files
from .fs.sync import Syncer, boot_id
from .net.egress import Egress
from .net.ingress import Ingress
from .process.commands import Commands
from .process.contexts import Contexts
from .process.launch import Launcher
from .process.processes import Processes
from .process.services import Services
from .process.ssh import Ssh
from .process.terminals import Terminals
from .protocol.layout import SOCKET
from .protocol.operations import OPERATIONS
from .protocol.wire import PROTOCOL, Channel, Json, LinkLost, Peer, Refusal
from .snapshot.handlers import Snapshots
from .state.activity import Activity
from .state.defaults import Defaults
from .state.events import Events
from .state.failures import FailureLog, log, record_crash
from .state.outcomes import Handler, Outcomes
from .state.quota import DiskQuota
from .system import cgroup, pids, redirect
from .system.concurrency import TaskSet, Workers
from .system.heap import Heap
from .system.pid_offset import skip_pids
from .system.pipes import readable
from .system.spawn import Spawner
from .system.users import find_user, libc

PR_SET_DUMPABLE, PR_SET_NAME = 4, 15
GRACE_SECONDS = 5  # between a seal's SIGTERM and its SIGKILL
AFTER_REPLY_SECONDS = 0.001  # a delay that lets the reply go out first
CPU_SAMPLE_SECONDS = 0.2


class Guest:
    def __init__(self) -> None:
        """Build the guest's parts, and map each operation to its handler.

        `signal` has two steps. The signal is sent at most once, but reading the command needs the channel, so
        every retry repeats the read.
        """
        self._heap = Heap()  # before any thread starts
        failures = FailureLog()
        self._syncer = Syncer()
        defaults = self._defaults = Defaults()
        activity = self._activity = Activity()
        workers, spawner = Workers(2), Spawner()
        disk = self._disk = DiskQuota(activity, workers, lambda notice: self._commands.notify(notice))
        launcher = self._launcher = Launcher(defaults, spawner, disk)
        events = Events(defaults)
        self._commands: Commands = Commands(defaults, activity, launcher, disk, events)
        commands, terminals = self._commands, Terminals(launcher)
        contexts = Contexts(launcher, activity)
        snapshots = self._snapshots = Snapshots(activity, disk)
        files = Files(defaults, activity, workers, spawner, disk)
        services = self._services = Services(launcher, activity, disk, events)
        egress = self._egress = Egress(workers, commands.notify, defaults.trust.watch)
        self._tasks = TaskSet()
        self._interactive: WeakSet[asyncio.Task[None]] = WeakSet()
        self._disk_walk: asyncio.Task[int] | None = None
        self._generation = 0
        self._is_untouched = False  # true from `warm` until a restore or the first session
        self._had_processes = False  # whether a seal of this session ended any
        self._seal_lock = asyncio.Lock()  # keeps a seal in progress from killing what an unseal starts
        self._outcomes = Outcomes(activity)
        handlers: dict[str, Handler] = {
            "use": self._status,
            "exec": commands.exec,
            "read_command": commands.read,
            "read_output": commands.read_output,
            "list_commands": commands.list_page,
            "signal": commands.signal,
            "write_stdin": commands.write_stdin,
            "read_file": files.read,
            "write_file": files.write,
            "delete_file": files.delete,
            "stat": files.stat,
            "list_files": files.list,
            "mkdir": files.make,
            "move": files.move,
            "read_archive": files.pack,
            "write_archive": files.unpack,
            "open_watch": files.open_watch,
            "read_watch": files.read_watch,
            "close_watch": files.close_watch,
            "run_code": contexts.run,
            "open_context": contexts.open,
            "restart_context": contexts.restart,
            "close_context": contexts.close,
            "list_contexts": contexts.describe,
            "list_processes": Processes(commands.processes, terminals.processes).describe,
            "open_terminal": terminals.open,
            "attach_terminal": terminals.attach,
            "write_terminal": terminals.write,
            "close_terminal": terminals.close,
            "restart_service": services.restart,
            "read_service_log": services.read_log,
            "connect": Ingress(services.holds_back, services.why_closed).connect,
            "connect_ssh": Ssh(launcher).connect,
            "put_back": snapshots.put_back,
            "status": self._status,
            "warm": self._warm,
            "configure": self._configure,
            "stats": self._stats,
            "list_terminals": terminals.describe,
            "list_services": services.describe,
            "read_failures": failures.read,
            "read_events": events.read,
            "sync": self._syncer.sync_now,
            "redirect": egress.redirect,
            "announce": egress.announce,
            "carry": egress.carry,
            "check_idle": self._check_idle,
            "pause": self._pause,
            "resume": self._resume,
            "usage": self._usage,
            "seal": self._seal,
            "unseal": self._unseal,
            "capture": snapshots.capture,
            "pulse": snapshots.activity_fingerprint,
            "file_listing": snapshots.save_stat_cache,
            "send_listing": snapshots.send_stat_cache,
            "restore": self._restore,
        }
        if mismatch := handlers.keys() ^ OPERATIONS.keys():
            raise RuntimeError(f"Operations that lack a handler or a row in OPERATIONS: {sorted(mismatch)}")
        self._handlers = {
            name: self._outcomes.at_most_once(handler) if OPERATIONS[name].at_most_once else handler
            for name, handler in handlers.items()
        }
        self._handlers["signal"] = _in_sequence(self._handlers["signal"], commands.read)

    async def serve(self) -> None:
        """Accept relays for ever. Each relay brings one link."""
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(SOCKET)
        listener.listen()
        listener.setblocking(False)
        while True:
            try:
                relay, _ = await asyncio.get_running_loop().sock_accept(listener)
                self._tasks.start(self._serve_link(relay))
            except OSError:
                log.exception("Accepting a link")
                await asyncio.sleep(1)

    async def _serve_link(self, relay: socket.socket) -> None:
        """Take a relay's stdin and stdout as a link, and serve the link until it or the relay ends.

        Only root may connect. The link's transports own the two descriptors, and close them.
        """
        loop = asyncio.get_running_loop()
        with relay:
            pid, uid, _ = struct.unpack("3i", relay.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if uid != 0:
                return
            await readable(relay.fileno())
            incoming, outgoing = socket.recv_fds(relay, 1, 2)[1]
            for fd in (incoming, outgoing):
                os.set_inheritable(fd, False)
            pids.helpers.add(pid)
            link = Peer(self._start_call)
            link.transport, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(outgoing, "wb", 0))
            reader, _ = await loop.connect_read_pipe(lambda: link, os.fdopen(incoming, "rb", 0))
            await readable(relay.fileno(), unless=link.lost)  # readable again only when the relay dies
            link.close()
            reader.close()
            pids.helpers.discard(pid)

    def _start_call(self, channel: Channel, request: Json) -> None:
        """Handle a new call in a task, which is cancelled if its channel fails.

        The task first gets to start, so that `carry` resets its connection even after an instant refusal.
        """
        task = self._tasks.start(self._handle_call(channel, request))
        if (operation := OPERATIONS.get(request["op"])) and operation.is_interactive:
            self._interactive.add(task)
        channel.on_failure = lambda: task.get_loop().call_soon(task.cancel)

    async def _handle_call(self, channel: Channel, request: Json) -> None:
        """Run the operation's handler, and end the channel with its result or its error."""
        try:
            if not (operation := OPERATIONS.get(request["op"])):
                detail = "This session began before an upgrade. Stop the sandbox once."
                raise Refusal("guest_outdated", detail)
            is_use = operation.counts_as_use and not request.get("looking")
            async with self._activity.track_call() if is_use else nullcontext():
                result = await self._handlers[request["op"]](channel, request)
            channel.end(result)
        except Refusal as refusal:
            channel.refuse(refusal)
        except asyncio.CancelledError:
            cause = "paused" if self._activity.paused and not self._activity.sealed else "stopped"
            channel.refuse(Refusal("interrupted", f"The call was cut off because the sandbox was {cause}."))
        except LinkLost:
            pass
        except Exception as error:
            log.exception("The call %s", request["op"])
            channel.refuse(Refusal("guest_failed", f"{request['op']} failed in the guest: {error!r}"))
        finally:
            channel.on_failure = None
            channel.close()
            self._heap.trim_when_quiet()

    async def _status(self, channel: Channel, request: Json) -> Json:
        return {
            "protocol": PROTOCOL,
            "guest_id": self._outcomes.guest_id,
            "session": self._defaults.session,
            "sealed": self._activity.sealed,
            "paused": self._activity.paused,
            "had_processes": self._had_processes,
            "told": self._commands.ending_notice.told,
            "unused_for": time.monotonic() - self._activity.last_use,
            "cpu_seconds": cgroup.cpu_seconds(),
            "peak_memory_bytes": cgroup.peak_memory(),
            "memory_limit": cgroup.memory_limit(),
            "memory_held": cgroup.memory_held(),
            "boot": boot_id(),
            "synced": self._syncer.synced,
            "redirected": redirect.is_in_force(),
        }

    async def _stats(self, channel: Channel, request: Json) -> Json:
        """Measure the use of resources.

        Callers share one shielded disk walk, so that the walk finishes even if it outlasts their timeouts.
        """
        if not self._disk_walk or self._disk_walk.done():
            self._disk_walk = asyncio.create_task(self._disk.recent_usage())
        disk_bytes = await asyncio.shield(self._disk_walk)
        began, before = time.monotonic(), cgroup.user_cpu_seconds()
        await asyncio.sleep(CPU_SAMPLE_SECONDS)
        return {
            "cpu": max(0, cgroup.user_cpu_seconds() - before) / (time.monotonic() - began),
            "cpu_seconds": cgroup.cpu_seconds(),
            "memory_bytes": cgroup.memory_used(),
            "peak_memory_bytes": cgroup.peak_memory(),
            "disk_bytes": disk_bytes,
            "processes": len(pids.user_processes()),
        }

    async def _warm(self, channel: Channel, request: Json) -> Json:
        self._defaults.user, self._defaults.env = request["user"], request["env"]
        self._defaults.is_proxied = self._is_untouched = True
        self._defaults.trust.configure(request["certificates"], request["env"].get("JAVA_HOME", ""))
        self._defaults.refresh_files()  # no snapshot holds these
        self._egress.start()
        await skip_pids()  # free here, and so commands get it too, and not only services
        self._launcher.prepare_first_spare()
        return {}

    async def _restore(self, channel: Channel, request: Json) -> Json:
        self._is_untouched = False
        self._launcher.drop_spare()  # the snapshot may have another bash
        return await self._snapshots.restore(channel, request)

    async def _configure(self, channel: Channel, request: Json) -> Json:
        if request["check_user"]:
            find_user(request["user"])
        if self._defaults.session != request["session"]:
            self._defaults.session = request["session"]
            self._had_processes = False
            self._commands.ending_notice.set(request.get("ending_notice"))
            self._activity.note_use()  # the idle timer starts now, not before the restore
            asyncio.get_running_loop().call_later(AFTER_REPLY_SECONDS, self._launcher.prepare_first_spare)
        self._defaults.user, self._defaults.cwd = request["user"], request["cwd"]
        self._defaults.env = request["env"]
        self._syncer.sync_soon(request.get("sync_token"))
        self._defaults.is_proxied = request["proxied"]
        java_home, untouched, self._is_untouched = (
            request["env"].get("JAVA_HOME", ""),
            self._is_untouched,
            False,
        )
        self._defaults.trust.configure(request["certificates"], java_home, files_unchanged=untouched)
        if request["proxied"]:
            self._egress.lookups = request.get("lookups", self._egress.lookups)
            self._egress.start()
        await self._disk.set_limit(request["disk_bytes"])
        if pids.user_processes():
            self._disk.watch()
        self._services.wanted = request["services"]
        await asyncio.shield(self._services.apply())
        return {}

    async def _check_idle(self, channel: Channel, request: Json) -> Json:
        return {"ask_again_in": self._activity.seconds_until_idle(*request["limits"])}

    async def _pause(self, channel: Channel, request: Json) -> Json:
        """Freeze all processes. Like a seal, a pause outlasts its link, and may have the limits `if_idle`."""
        async with self._seal_lock:
            self._check_generation(request)
            if request["if_idle"] and (wait := self._activity.seconds_until_idle(*request["if_idle"])):
                return {"ask_again_in": wait}
            await self._activity.pause()
            for call in self._interactive:
                call.cancel()
        return {"usage": await self._usage(channel, request)}

    async def _resume(self, channel: Channel, request: Json) -> Json:
        async with self._seal_lock:
            self._check_generation(request)
            await self._activity.resume()
            if request["is_use"]:
                self._activity.note_use()
        await asyncio.shield(self._services.apply())  # their settings may have changed during the pause
        return {}

    async def _usage(self, channel: Channel, request: Json) -> Json:
        total, available = cgroup.machine_memory()
        return {
            "cpu_seconds": cgroup.user_cpu_seconds(),
            "memory_bytes": cgroup.memory_held() or cgroup.memory_used(),
            "machine_bytes": total,
            "available_bytes": available,
        }

    async def _seal(self, channel: Channel, request: Json) -> Json:
        """Refuse new work and end all processes.

        If the request has the limits `if_idle`, do so only if the sandbox is idle by those limits.
        """
        async with self._seal_lock:
            self._check_generation(request)
            if request["if_idle"] and (wait := self._activity.seconds_until_idle(*request["if_idle"])):
                return {"sealed": False, "ask_again_in": wait}
            self._activity.sealed = True
            self._had_processes |= bool(pids.user_processes())
            self._commands.interrupt_all()
            for call in self._activity.calls:
                call.cancel()
            await self._activity.resume()  # paused processes could not shut down
            await self._services.stop_all()  # first, since a service may need another process to shut down
            await pids.end_all(GRACE_SECONDS)
            await self._commands.wait_finished()
            if self._activity.calls:
                await asyncio.wait(self._activity.calls)
            self._disk.save_estimate()
            return {"sealed": True}

    async def _unseal(self, channel: Channel, request: Json) -> Json:
        async with self._seal_lock:
            self._check_generation(request)
            if self._activity.sealed:
                self._activity.sealed = False
                await asyncio.shield(self._services.apply())
            return {}

    def _check_generation(self, request: Json) -> None:
        """Refuse a seal, a pause or their undoing from an older generation than the last one seen.

        A seal outlasts its link, since other daemons have links too. A daemon that stalled and lost the
        sandbox must not change it.
        """
        if request["generation"] < self._generation:
            raise Refusal("interrupted", "Another daemon has taken the sandbox over.")
        self._generation = request["generation"]


def _in_sequence(first: Handler, second: Handler) -> Handler:
    """Make a handler that runs both handlers, and returns the second one's result."""

    async def both(channel: Channel, request: Json) -> Json:
        await first(channel, request)
        return await second(channel, request)

    return both


async def _run() -> None:
    await Guest().serve()


def main() -> None:
    """Run the guest as PID 1.

    The kernel gives PID 1 only the signals that it handles. With Python's SIGINT handler removed, nothing in
    the sandbox can end the guest.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    libc.prctl(PR_SET_NAME, b"sandboxd", 0, 0, 0)
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    os.umask(0o022)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    try:
        asyncio.run(_run())
    except Exception as error:
        record_crash(error)
        raise
