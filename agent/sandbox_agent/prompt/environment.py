"""Describes to the model where it works: the system, its user, its limits and its network."""

from sandboxd import SandboxInfo

from ..limits import Limits
from .instructions import SANDBOX_COMMAND, SHOWING_FILES
from .workspace import Workspace

MAX_LISTED = 50


def describe(workspace: Workspace, limits: Limits, *, has_bash: bool) -> str:
    lines = []
    if info := workspace.info:
        disk = f", and {info.disk_mb:,} MB for files" if info.disk_mb else ""
        lines += [
            f"Your working directory is {workspace.home}. You are the user {workspace.user}.",
            f"The system is {workspace.system}.",
            f"It has {info.cpus:g} cores and {info.memory_mb:,} MB of memory{disk}.",
            _network(info),
        ]
    if workspace.memory is not None:
        lines.append(f"You remember through {workspace.memory_path} and {workspace.transcript}.")
    if caps := _limits(limits):
        lines.append(f"The work for each message of the user is stopped after {caps}. You are warned before.")
    if has_bash and workspace.has_command:
        lines.append(f"\nThese commands work in bash:\n{SANDBOX_COMMAND}\n\n{SHOWING_FILES}")
    return "\n".join(lines)


def _network(info: SandboxInfo) -> str:
    network = info.network
    rules = {
        "none": "You have no network access.",
        "allowlist": f"You can connect only to {_some(network.allow) or 'nothing'}.",
        "public": "You can make TCP connections to the public internet, but not to private addresses.",
    }
    parts = [rules.get(network.mode, "You have an ordinary network."), "Only the user can change that."]
    if network.peers:
        parts.append(f"You can also reach these other sandboxes by name: {_some(list(network.peers))}.")
    if domains := sorted({secret.domain for secret in info.secrets.values()}):
        parts.append(f"Credentials that you cannot see are added to your HTTPS requests to {_some(domains)}.")
    return " ".join(parts)


def _limits(limits: Limits) -> str:
    caps = [
        limits.max_rounds and f"{limits.max_rounds} rounds",
        limits.max_cost and f"${limits.max_cost:g}",
        limits.max_time and f"{limits.max_time:g} s",
    ]
    return " or ".join(cap for cap in caps if isinstance(cap, str))


def _some(items: list[str]) -> str:
    more = f" and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else ""
    return ", ".join(items[:MAX_LISTED]) + more
