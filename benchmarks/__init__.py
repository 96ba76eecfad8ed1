"""Run by `make bench`, on a daemon of their own. docs/performance.md has the method and the figures."""
