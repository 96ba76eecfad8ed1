"""Sandboxes for other agents' frameworks. Each adapter knows only the client, and is imported by itself."""
