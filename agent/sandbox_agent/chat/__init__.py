"""Serves the agent over HTTP, as the AI SDK's UI message stream. Only the names exported here are public."""

from .router import chat_router
from .visitors import Visitor

__all__ = ["Visitor", "chat_router"]
