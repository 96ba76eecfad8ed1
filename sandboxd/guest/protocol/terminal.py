"""The messages and flow control of an attached terminal."""

import struct

SCROLLBACK = 128 << 10
TERMINAL_WINDOW = 2 * SCROLLBACK  # small, so that little output is in flight when Ctrl-C is pressed
KEYS, RESIZE = b"k", b"r"  # the first byte of each message from the daemon
SIZE = struct.Struct("!HH")  # columns and rows, after RESIZE
