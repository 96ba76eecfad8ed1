"""Saves containers' files as snapshots in a store, and restores, browses and maintains them.

The layers, from the bottom: `stores` hold named objects; `packs` bundle blobs into objects; `repository` and
`writer` read and write blobs and `records`; `trees` arrange blobs into directories and files. `capture` turns
a container's files into a tree, and `restore` does the reverse.

docs/format.md defines these words, and gives the format and the write order.
"""
