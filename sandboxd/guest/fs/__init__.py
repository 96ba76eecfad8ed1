"""The handlers for a user's file operations, and the sync to disk after a wake."""
