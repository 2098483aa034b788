"""Altair charts. Each reduces its data to a few thousand rows before Altair sees them.

Vega-Lite reads dots, brackets and colons in a field's name as syntax. So fields have fixed names,
and the user's names appear only in titles.
"""

from nnquery._extras import require

require("altair", "plot")

from nnquery._diagnostics.plots.intervals import plot_intervals  # noqa: E402
from nnquery._diagnostics.plots.namespace import ReportPlots  # noqa: E402

__all__ = ["ReportPlots", "plot_intervals"]
