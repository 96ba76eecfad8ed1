"""The messages and flow control of an attached terminal."""

import struct

SCROLLBACK = 128 << 10
TERMINAL_WINDOW = 2 * SCROLLBACK  # small, so that little is on its way when Ctrl-C is pressed
KEYS, RESIZE = b"k", b"r"  # what a message from the daemon starts with
SIZE = struct.Struct("!HH")
