"""A fitted model as one self-contained page, and that page's plots as matplotlib figures."""

from dagefast.report.page import write_report
from dagefast.report.plots import (
    plot_accuracy,
    plot_classes,
    plot_confidence,
    plot_curves,
    plot_feature_weights,
    plot_map,
)

__all__ = [
    "plot_accuracy",
    "plot_classes",
    "plot_confidence",
    "plot_curves",
    "plot_feature_weights",
    "plot_map",
    "write_report",
]
