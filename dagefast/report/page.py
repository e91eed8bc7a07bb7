"""report.html. It loads nothing and runs nothing, and all of the users' text in it is escaped."""

import base64
import io
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from dagefast.base import FitDescription, SemiSupervisedClassifier
from dagefast.encode.cells import flattened
from dagefast.encode.encoder import Encoded
from dagefast.encode.inputs import check_input
from dagefast.report import plots
from dagefast.report.cards import Cards, shorten
from dagefast.report.verdict import MIN_LABELS_FOR_RATE, verdict_on
from dagefast.utils.system import replacing
from dagefast.version import __version__

_MAX_LISTED_ROWS = 20
_MAX_SHOWN_COLUMNS = 7
_MAX_DESCRIBED_COLUMNS = 40
_MAX_EXAMPLES, _EXAMPLES_OF_CLASS = 80, 3
# The parts with figures that an audit replaces, in a page of any version. Users' text holds no <.
_FIGURES = re.compile(
    r'<section (class="verdict" )?id="(verdict|classes|confusions|coverage|method)">.*?</section>'
    r'|<div class="grid tiles">.*?\n</div>|<figure id="plot-accuracy">.*?</figure>'
    r"|<section><p>(Chose a|Used the fixed) blend.*?</section>",
    re.DOTALL,
)
_THUMBNAIL_PIXELS = 64
# Text stays text, so that the browser finds the glyphs that matplotlib's font lacks.
_PLOT_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "dagefast", "font.size": 9}

_TEMPLATES = Environment(
    loader=PackageLoader("dagefast.report", "."), autoescape=True, undefined=StrictUndefined
)
_TEMPLATES.filters["shorten"] = shorten


def write_report(model: SemiSupervisedClassifier, X: Any, path: str | os.PathLike[str]) -> None:
    """Write a self-contained HTML page on a fitted model.

    Parameters
    ----------
    model : AutoLabeler, PGLearn or DAGE
        A fitted estimator.
    X : array-like, sparse matrix or DataFrame
        The rows that the model was fitted on. The page shows the cells or images of some of them.
    path : str or path-like
        The file to write. Its stem is the page's title.
    """
    x = check_input(X)
    cells, x = (x, flattened(x)) if isinstance(x, pd.DataFrame) else (pd.DataFrame(), x)
    page = render(model, model.encode(X), x, cells, Path(path).stem)
    with replacing(Path(path)) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def render(
    model: SemiSupervisedClassifier,
    data: Encoded,
    x: Any,
    cells: pd.DataFrame,
    title: str,
    notes: Sequence[str] = (),
    names: "pd.Series[str] | None" = None,
) -> str:
    """Return the page. Thumbnails come from `x`, and `cells` are shown beside the listed rows.

    The rows are called by their `names`, or else by their numbers. Where all these arguments hold
    only a sample of the fitted rows, the page shows rows from that.
    """
    fit, n_rows = model.describe(), len(model.transduction_)
    numbers = np.arange(n_rows)[data.fitted_rows]
    prediction = model.transduction_details().take(data.fitted_rows)
    diagnostics, codes, confidence = fit.diagnostics, prediction.codes, prediction.confidence

    def places(rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(numbers, rows[np.isin(rows, numbers)])

    by_confidence = np.argsort(confidence, kind="stable")
    by_confidence = by_confidence[~np.isin(numbers[by_confidence], model.labeled_indices_)]
    lists = {
        "examples": _examples(by_confidence, codes),
        "uncertain": by_confidence[:_MAX_LISTED_ROWS],
        "next": places(model.suggest(_MAX_LISTED_ROWS)),
    }
    issues: dict[Any, Any] = {}
    if diagnostics:
        issues = diagnostics.label_issues.head(_MAX_LISTED_ROWS).set_index("row").to_dict("index")
        lists["suspects"] = places(np.array(list(issues), np.int64))
    cards = Cards(cells, x, model.encoder_)
    shown = cards.columns[:_MAX_SHOWN_COLUMNS]

    def names_of(rows: Any) -> list[Any]:
        return list(rows if names is None else names.iloc[np.searchsorted(numbers, rows)])

    def describe_row(row: int) -> dict[str, Any]:
        image = cards.image(row, _THUMBNAIL_PIXELS)
        proba = np.where(np.arange(len(model.classes_)) == codes[row], -1, prediction.proba[row])
        return {
            "row": numbers[row],
            "name": names_of(numbers[[row]])[0],
            "thumbnail": image and _data_url("image/jpeg", image),
            "cells": [(column[row], is_text) for _, is_text, column in shown],
            "label": model.classes_[codes[row]],
            "runner_up": model.classes_[proba.argmax()],
            "confidence": confidence[row],
            "issue": issues.get(numbers[row]),
        }

    columns = [column for column in model.encoder_.columns or [] if column.kind != "number"]
    html = _TEMPLATES.get_template("page.html").render(
        title=title,
        version=__version__,
        method=type(model).__name__,
        ensemble=fit.ensemble,
        diagnostics=diagnostics,
        figures_block=_figures_block(model),
        names_of=names_of,
        naming="numbered from 0" if names is None else f"named by their {names.name}",
        n_rows=n_rows,
        n_labels=len(model.labeled_indices_),
        n_classes=len(model.classes_),
        notes=notes,
        figures=dict(_figures(model, fit, data)),
        lists={name: list(map(describe_row, rows.tolist())) for name, rows in lists.items()},
        header=[name for name, *_ in shown],
        has_images=cards.has_images,
        columns=columns[:_MAX_DESCRIBED_COLUMNS],
    )
    return with_audit(html, model) if diagnostics and diagnostics.certificate else html


def with_audit(html: str, model: SemiSupervisedClassifier) -> str:
    """Return a page of `render` with the figures of the model's audit in place of all estimates."""
    first = _FIGURES.search(html)
    start = first.start() if first else len(html)
    return html[:start] + _figures_block(model) + _FIGURES.sub("", html[start:])


def _figures_block(model: SemiSupervisedClassifier) -> str:
    """Return the verdict and the classes' figures, which need nothing but the model."""
    if (judged := verdict_on(model)) is None:
        return ""
    figures, verdict = judged
    template = _TEMPLATES.get_template("figures.html")
    return template.render(figures=figures, verdict=verdict, min_labels=MIN_LABELS_FOR_RATE)


def _examples(by_confidence: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return rows of each class from the surer half of its own, the largest class first."""
    counts = np.bincount(codes[by_confidence])
    largest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MAX_EXAMPLES)]
    levels = np.linspace(0.9, 0.5, min(_EXAMPLES_OF_CLASS, _MAX_EXAMPLES // max(len(largest), 1)))
    rows = [
        own[place]
        for own in (by_confidence[codes[by_confidence] == code] for code in largest)
        for place in dict.fromkeys((levels * len(own)).astype(int))
    ]
    return np.array(rows, dtype=np.int64)


def _figures(
    model: SemiSupervisedClassifier, fit: FitDescription, data: Encoded
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield the name of each plot that applies to this fit, with its title and its data URL."""
    has_estimate = fit.diagnostics and not math.isnan(fit.diagnostics.accuracy)
    has_search = fit.graph and any(trial["steps"] for trial in fit.graph.search)
    wanted: dict[str, Any] = {
        "classes": plots.plot_classes,
        "columns": partial(plots.plot_column_effects, data=data),
        "map": partial(plots.plot_map, X=data),
        "confidence": plots.plot_confidence,
        "accuracy": (has_estimate or (fit.training and fit.training.comparison))
        and plots.plot_accuracy,
        "weights": fit.graph and not fit.ensemble and plots.plot_feature_weights,
        "curves": (fit.training or has_search) and plots.plot_curves,
    }
    for name, plot in wanted.items():
        with rc_context(_PLOT_STYLE), warnings.catch_warnings(action="ignore"):
            figure = plot and plot(model)
            url = figure and _data_url("image/svg+xml", _as_svg(figure))
        if figure:
            yield name, (figure.get_suptitle(), url)


def _as_svg(figure: Figure) -> bytes:
    """Lay the figure out before it is saved: `savefig` would draw it twice to do so."""
    FigureCanvasSVG(figure)
    figure.set_dpi(72)  # as SVG has it
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
