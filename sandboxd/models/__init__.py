"""The request and reply bodies of the REST API, shared by the daemon and the client.

The docstrings of the models and their fields become the descriptions in the OpenAPI schema.

A model is imported at its first use, because loading pydantic takes longer than most commands do. The client
and the command line therefore write `models.Name`, and postpone their annotations.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ..names import check_name as check_name

if TYPE_CHECKING:
    from .access import OPERATOR as OPERATOR
    from .access import AuditEntry as AuditEntry
    from .access import Grant as Grant
    from .access import NewToken as NewToken
    from .access import TokenArguments as TokenArguments
    from .access import TokenChanges as TokenChanges
    from .access import TokenInfo as TokenInfo
    from .access import TokenRequest as TokenRequest
    from .base import FROM_DAEMON as FROM_DAEMON
    from .base import Name as Name
    from .base import Page as Page
    from .base import Path as Path
    from .base import Problem as Problem
    from .base import Reply as Reply
    from .base import Text as Text
    from .base import User as User
    from .code import CodeDisplay as CodeDisplay
    from .code import CodeEnd as CodeEnd
    from .code import CodeError as CodeError
    from .code import CodeEvent as CodeEvent
    from .code import CodeOutput as CodeOutput
    from .code import CodeRequest as CodeRequest
    from .code import CodeResult as CodeResult
    from .code import CodeStart as CodeStart
    from .code import ContextInfo as ContextInfo
    from .code import ContextRequest as ContextRequest
    from .commands import MAX_OUTPUT as MAX_OUTPUT
    from .commands import CommandInfo as CommandInfo
    from .commands import CommandState as CommandState
    from .commands import CommandSummary as CommandSummary
    from .commands import Encoding as Encoding
    from .commands import EndEvent as EndEvent
    from .commands import ExecEvent as ExecEvent
    from .commands import ExecRequest as ExecRequest
    from .commands import ExecResult as ExecResult
    from .commands import ExitEvent as ExitEvent
    from .commands import OutputEvent as OutputEvent
    from .commands import SignalRequest as SignalRequest
    from .commands import StartEvent as StartEvent
    from .events import Event as Event
    from .events import EventId as EventId
    from .events import EventType as EventType
    from .events import WebhookInfo as WebhookInfo
    from .events import WebhookRequest as WebhookRequest
    from .files import OCTAL as OCTAL
    from .files import FileChange as FileChange
    from .files import FileInfo as FileInfo
    from .files import FileType as FileType
    from .files import MkdirRequest as MkdirRequest
    from .files import MoveRequest as MoveRequest
    from .files import WatchStarted as WatchStarted
    from .files import WrittenFile as WrittenFile
    from .fleet import MAX_CONFLICTS as MAX_CONFLICTS
    from .fleet import Conflict as Conflict
    from .fleet import Defaults as Defaults
    from .fleet import FleetDeleteRequest as FleetDeleteRequest
    from .fleet import FleetOutcome as FleetOutcome
    from .fleet import FleetStopRequest as FleetStopRequest
    from .fleet import FleetSummary as FleetSummary
    from .fleet import FleetUpgradeRequest as FleetUpgradeRequest
    from .fleet import Resolution as Resolution
    from .fleet import Selector as Selector
    from .fleet import SelectorArguments as SelectorArguments
    from .fleet import UpgradeRequest as UpgradeRequest
    from .fleet import UpgradeResult as UpgradeResult
    from .network import Connection as Connection
    from .network import ExposeRequest as ExposeRequest
    from .network import Network as Network
    from .network import Port as Port
    from .network import Preview as Preview
    from .network import Secret as Secret
    from .network import SecretArguments as SecretArguments
    from .programs import ServiceInfo as ServiceInfo
    from .programs import Source as Source
    from .programs import TerminalInfo as TerminalInfo
    from .programs import TerminalRequest as TerminalRequest
    from .programs import TerminalSize as TerminalSize
    from .sandboxes import Age as Age
    from .sandboxes import ApiState as ApiState
    from .sandboxes import ChangeArguments as ChangeArguments
    from .sandboxes import Changes as Changes
    from .sandboxes import CurrentSession as CurrentSession
    from .sandboxes import Deadline as Deadline
    from .sandboxes import DeadlineAction as DeadlineAction
    from .sandboxes import DeadlineRequest as DeadlineRequest
    from .sandboxes import ForkRequest as ForkRequest
    from .sandboxes import ImageName as ImageName
    from .sandboxes import Origin as Origin
    from .sandboxes import Retention as Retention
    from .sandboxes import RollbackResult as RollbackResult
    from .sandboxes import SandboxInfo as SandboxInfo
    from .sandboxes import SessionInfo as SessionInfo
    from .sandboxes import SettingArguments as SettingArguments
    from .sandboxes import Settings as Settings
    from .sandboxes import SnapshotReference as SnapshotReference
    from .sandboxes import Stats as Stats
    from .sandboxes import StopRequest as StopRequest
    from .snapshots import Change as Change
    from .snapshots import ChangeKind as ChangeKind
    from .snapshots import DiffOrder as DiffOrder
    from .snapshots import DiffSummary as DiffSummary
    from .snapshots import EntryType as EntryType
    from .snapshots import PathVersion as PathVersion
    from .snapshots import RequestedReason as RequestedReason
    from .snapshots import RestoreRequest as RestoreRequest
    from .snapshots import RestoreResult as RestoreResult
    from .snapshots import RollbackRequest as RollbackRequest
    from .snapshots import SnapshotChanges as SnapshotChanges
    from .snapshots import SnapshotInfo as SnapshotInfo
    from .snapshots import SnapshotLabel as SnapshotLabel
    from .snapshots import SnapshotRequest as SnapshotRequest
    from .snapshots import SnapshotStats as SnapshotStats
    from .snapshots import SummaryItem as SummaryItem
    from .snapshots import TreeEntry as TreeEntry
    from .store import CollectionReport as CollectionReport
    from .store import CollectionRequest as CollectionRequest
    from .store import Damage as Damage
    from .store import DamagedSnapshot as DamagedSnapshot
    from .store import Progress as Progress
    from .store import RecoveryReport as RecoveryReport
    from .store import SandboxUsage as SandboxUsage
    from .store import UsageReport as UsageReport
    from .store import VerificationReport as VerificationReport
    from .templates import BuildOutput as BuildOutput
    from .templates import BuildRequest as BuildRequest
    from .templates import BuiltImage as BuiltImage
    from .templates import BuiltTemplate as BuiltTemplate
    from .templates import TemplateInfo as TemplateInfo
    from .templates import TemplateRequest as TemplateRequest
    from .timeline import TimelineItem as TimelineItem
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            modules = [import_module(f".{module}", __name__) for module in _MODULES]
            return ["check_name", *{key for module in modules for key in vars(module) if key[0].isupper()}]
        for module in () if name.startswith("_") or name.islower() else _MODULES:
            if name in (names := vars(import_module(f".{module}", __name__))):
                globals()[name] = names[name]
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_MODULES: tuple[str, ...] = (
    "base",
    "network",
    "programs",
    "sandboxes",
    "commands",
    "files",
    "snapshots",
    "access",
    "store",
)
_MODULES += ("templates", "events", "fleet", "code", "timeline")
