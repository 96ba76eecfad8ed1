"""Standalone programs that ship with the guest. Each runs in a process of its own."""
