"""The handlers that capture the filesystem for a snapshot, and that restore it."""
