"""Wrappers around Linux and asyncio, which know nothing of the guest's operations or state."""
