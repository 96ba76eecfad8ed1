"""An agent with a computer. Only the names exported here are public."""

from .agent import Agent
from .bash_tool import bash
from .context import RunContext
from .errors import AgentError
from .limits import Limits
from .results import RunResult, Usage
from .tools import Tool

__all__ = ["Agent", "AgentError", "Limits", "RunContext", "RunResult", "Tool", "Usage", "bash"]
