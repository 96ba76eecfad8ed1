"""The loops that run for as long as the daemon does, without any request."""
