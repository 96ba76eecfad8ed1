"""What the daemon and the guest share. Nothing outside the guest may import any other part of it."""
