"""Standard errors and intervals, from linearised values and the differences between near donors."""
