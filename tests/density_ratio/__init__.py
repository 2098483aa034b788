"""Tests of nnquery.density_ratio."""
