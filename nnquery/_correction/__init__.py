"""The bias correction: its basis, raking, and the regression that spreads it over groups."""
