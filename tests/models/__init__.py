"""Regression and description."""
