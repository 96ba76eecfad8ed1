"""The commands: one module for each group that `--help` shows, and top-level commands by topic."""
