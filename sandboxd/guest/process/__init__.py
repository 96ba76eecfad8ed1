"""The handlers for commands, terminals and services."""
