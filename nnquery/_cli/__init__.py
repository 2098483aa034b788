"""The `nnquery` command."""
