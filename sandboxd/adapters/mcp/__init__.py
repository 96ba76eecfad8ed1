"""An MCP server that gives its client one named sandbox."""

from .server import serve as serve
