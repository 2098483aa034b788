"""Tests of `nnquery.shift`."""
