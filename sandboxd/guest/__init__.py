"""The guest: sandboxd's own program, which is PID 1 of every container.

It uses only the standard library, because it runs on a Python of its own in any image. Start at `server.py`.
Imports point down this list, and names on one line do not import each other:

    server, relay, tools
    process, fs, snapshot, net
    state
    system
    protocol
"""
