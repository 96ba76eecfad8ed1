"""Adapters for other agent frameworks. Each uses only the client, and is imported separately."""
