"""The handlers that carry TCP connections out of the sandbox and into it."""
