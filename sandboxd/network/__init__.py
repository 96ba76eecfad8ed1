"""Connections out of a sandbox, with their policy and secrets, and the addresses of previews."""
