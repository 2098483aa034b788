"""Carries out a plan on a fitted match: its cells, flows of weight and weighted table."""
