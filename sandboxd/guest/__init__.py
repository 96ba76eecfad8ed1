"""PID 1 of every container. Standard library only: it runs on a Python of its own, in any image."""
