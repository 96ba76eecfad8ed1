"""Everything that the commands print: the standard streams, formatting, and progress."""
