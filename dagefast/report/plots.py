"""The report's plots. Each takes a fitted estimator, and returns a figure without a window."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from dagefast.base import SemiSupervisedClassifier
from dagefast.core.context import isolated_torch
from dagefast.encode.encoder import Encoded
from dagefast.encode.statistics import principal_components
from dagefast.exceptions import InputError
from dagefast.matrix import Matrix
from dagefast.ops.devices import kernel_threads
from dagefast.ops.kernels.knn import knn
from dagefast.report.cards import shorten
from dagefast.report.verdict import MIN_LABELS_FOR_RATE

_BLUE = "#2b6cb0"
_GREY = "#9aa5b1"
_ORANGE = "#dd6b20"
_MAX_BARS = 15
_MAX_POINTS = 2500
_MAX_LEGEND_CLASSES = 12
_MAX_CURVES = 50
_ROWS_FOR_EFFECTS = 48
_VALUES_FOR_EFFECTS = 2**16  # of those rows; wide rows are fewer
_MAP_NEIGHBOURS = 8
_NEGATIVE_SAMPLES = 8
_MAP_STEPS = 200


def plot_accuracy(model: SemiSupervisedClassifier) -> Figure:
    """Plot the estimated accuracy beside that of a model trained on the labeled rows alone.

    An `AutoLabeler` gives out-of-fold estimates with 90% intervals, for all rows and for its
    weakest classes of those with five held-out labels. A `DAGE` gives its comparison on held-out
    labels.

    Parameters
    ----------
    model : AutoLabeler or DAGE
        A fitted estimator.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.

    Raises
    ------
    InputError
        If the model has no estimate of its accuracy.
    """
    fit = model.describe()
    if fit.diagnostics:
        figure, axes = _new_figure("Estimated accuracy, with 90% intervals")
        table = fit.diagnostics.accuracy_table
        classes = table.iloc[1:].query(f"held_out >= {MIN_LABELS_FOR_RATE}")
        classes = classes.dropna().sort_values("accuracy", kind="stable")
        table = pd.concat([table.iloc[:1], classes.iloc[: _MAX_BARS // 2 + 1]])
        for title, colour, shift, columns in (
            ("dagefast", _BLUE, -0.15, ["accuracy", "low", "high"]),
            (
                "labels alone",
                _GREY,
                0.15,
                ["labels_alone", "labels_alone_low", "labels_alone_high"],
            ),
        ):
            estimate, low, high = table[columns].to_numpy().T
            heights = np.arange(len(table)) + shift
            errors = np.abs([estimate - low, high - estimate])
            axes.errorbar(estimate, heights, xerr=errors, fmt="o", color=colour, label=title)
        _name_rows(axes, ["all rows", *table.index[1:]])
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    elif fit.training and (comparison := fit.training.comparison):
        figure, axes = _new_figure(f"Accuracy on {comparison['labels']} held-out labels")
        _draw_bars(axes, ["DAGE", "labels alone"], [comparison["dage"], comparison["labels_alone"]])
    else:
        raise InputError("this model has no estimate of its accuracy: the default method has")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def plot_classes(model: SemiSupervisedClassifier) -> Figure:
    """Plot how many of the fitted rows each class got.

    Parameters
    ----------
    model : AutoLabeler, PGLearn or DAGE
        A fitted estimator.

    Returns
    -------
    matplotlib.figure.Figure
        A bar for each class or, of more than 15, for the 10 largest and the 5 smallest.
    """
    check_is_fitted(model)
    figure, axes = _new_figure("Rows in each class")
    counts = np.bincount(model.transduction_details().codes, minlength=len(model.classes_))
    order = np.argsort(-counts, kind="stable")
    if len(order) > _MAX_BARS:
        order = np.r_[order[: _MAX_BARS - 5], order[-5:]]
        axes.set_xlabel(f"the {_MAX_BARS - 5} largest and 5 smallest of {len(counts):,} classes")
    bars = _draw_bars(axes, model.classes_[order], counts[order])
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.margins(x=0.12)
    return figure


def plot_confidence(model: SemiSupervisedClassifier) -> Figure:
    """Plot a histogram of the unlabeled rows' confidence, their likeliest class's probability.

    Parameters
    ----------
    model : AutoLabeler, PGLearn or DAGE
        A fitted estimator.

    Returns
    -------
    matplotlib.figure.Figure
        The plot, whose title says if the probabilities are not calibrated.
    """
    is_calibrated = model.describe().diagnostics is not None
    figure, axes = _new_figure("Confidence" if is_calibrated else "Confidence (not calibrated)")
    confidence = np.delete(model.transduction_details().confidence, model.labeled_indices_)
    axes.hist(confidence.clip(max=1), bins=20, range=(0, 1), color=_BLUE, edgecolor="white")
    axes.set_ylabel("unlabeled rows")
    return figure


def plot_feature_weights(model: SemiSupervisedClassifier) -> Figure:
    """Plot the weights of the standardised columns in the learned graph's distance.

    Parameters
    ----------
    model : AutoLabeler or PGLearn
        A fitted estimator.

    Returns
    -------
    matplotlib.figure.Figure
        A bar for each of the 15 heaviest columns, as a fraction of all the weight.

    Raises
    ------
    InputError
        If the model has learned no graph.
    """
    graph = model.describe().graph
    if graph is None:
        raise InputError("this model learns a network, and no feature weights")
    figure, axes = _new_figure("Learned feature weights")
    names = graph.feature_names
    columns = [column for column in model.encoder_.columns or [] if column.is_used]
    if len(columns) > 1:
        names = [column.name for column in columns for _ in column.feature_names]
    weights = pd.Series(graph.standardized_weights).groupby(np.array(names)).sum()
    fractions = (weights / (weights.sum() or 1)).nlargest(_MAX_BARS)
    _draw_bars(axes, fractions.index, fractions)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("share of the weight, on standardised columns")
    return figure


def plot_column_effects(model: SemiSupervisedClassifier, data: Encoded) -> Figure | None:
    """Plot how far the whole model relies on each column, or on each word of its only one.

    Return None for a model that cannot tell, and for pixels or an embedding.
    """
    width = data.x.size // len(data) if data.x.ndim == 2 else _VALUES_FOR_EFFECTS
    count = np.clip(_VALUES_FOR_EFFECTS // max(width, 1), 8, _ROWS_FOR_EFFECTS)
    rows = np.random.default_rng(0).permutation(len(data))[:count]
    effects = model.column_effects(data, rows, n_background=1)
    if effects is None or effects["name"].nunique() < 2:
        return None
    is_by_word = effects["column"].nunique() == 1
    names = effects["name"].str.rpartition(": ")[2] if is_by_word else effects["column"]
    by_row = effects["effect"].groupby([names, effects["row"]]).sum()
    sizes = by_row.abs().groupby(level=0).sum()
    if is_by_word:  # what it does where it stands, or the commonest words would lead
        uses = by_row.groupby(level=0)
        sizes = (uses.sum() / (uses.size() + 1)).clip(lower=0)
    fractions = (sizes / (sizes.sum() or 1)).nlargest(_MAX_BARS)
    figure, axes = _new_figure(f"The {'words' if is_by_word else 'columns'} that count most")
    _draw_bars(axes, fractions.index, fractions)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    effect = "effect of one use" if is_by_word else "effect"
    axes.set_xlabel(f"share of the {effect} on the labels of {len(rows)} random rows")
    return figure


def plot_map(model: SemiSupervisedClassifier, X: Any) -> Figure:
    """Plot a sample of the fitted rows in two dimensions, coloured by class.

    Rows that are neighbours in the model's latent space stay together, as in UMAP. Distances
    between clusters mean little.

    Parameters
    ----------
    model : AutoLabeler, PGLearn or DAGE
        A fitted estimator.
    X : array-like, sparse matrix or DataFrame
        The rows that the model was fitted on.

    Returns
    -------
    matplotlib.figure.Figure
        Up to about 2,500 points, of which those with a given label have a ring.

    Raises
    ------
    InputError
        If `X` has another number of rows than the fit had.
    """
    data = model.encode(X)
    fitted = model.transduction_details().take(data.fitted_rows)
    codes, numbers = fitted.codes, np.arange(len(model.transduction_))[data.fitted_rows]
    if len(data) != len(codes):
        raise InputError(f"X has {len(data)} rows, but the model was fitted on {len(codes)}")
    rng = np.random.default_rng(0)
    given = rng.permutation(np.flatnonzero(np.isin(numbers, model.labeled_indices_)))[
        : _MAX_POINTS // 10
    ]
    rows = np.union1d(given, rng.permutation(len(codes))[:_MAX_POINTS])
    with isolated_torch(kernel_threads(), torch_threads=1):
        x, y = embed_in_plane(model.latent_rows(Encoded(data.encoder, data.x[rows]))).T

    figure, axes = _new_figure("A map of the rows")
    palette = np.array([*colormaps["tab20"](range(0, 20, 2)), *colormaps["tab20"](range(1, 20, 2))])
    colours = palette[codes[rows] % len(palette)]
    is_given = np.isin(rows, given)
    axes.scatter(x, y, s=7, c=colours, linewidths=0, alpha=0.8, rasterized=True)
    axes.scatter(x[is_given], y[is_given], 20, colours[is_given], edgecolors="k", linewidths=0.7)
    if len(model.classes_) <= _MAX_LEGEND_CLASSES:
        dots = [axes.scatter([], [], s=20, color=c) for c in palette[: len(model.classes_)]]
        names = [_printable(name, 18) for name in model.classes_]
        legend = figure.legend(dots, names, loc="outside right center", frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set_axis_off()
    return figure


def plot_curves(model: SemiSupervisedClassifier) -> Figure:
    """Plot a network's training losses, or the validation loss of each graph that was tried.

    Parameters
    ----------
    model : AutoLabeler, PGLearn or DAGE
        A fitted estimator.

    Returns
    -------
    matplotlib.figure.Figure
        The losses against the steps.

    Raises
    ------
    InputError
        If no label could be held out, so that there was no search for a graph.
    """
    fit = model.describe()
    if fit.training:
        figure, axes = _new_figure("Training losses")
        history = pd.DataFrame(fit.training.history).set_index("step")
        for name, losses in history.loc[:, history.any()].items():
            axes.plot(losses.where(losses > 0), label=name, marker="." if len(losses) == 1 else "")
        axes.set_yscale("log")
    elif fit.graph and fit.graph.search:
        figure, axes = _new_figure("The search for a graph")
        chosen, *others = fit.graph.search[:_MAX_CURVES]
        for trial in others:
            axes.plot(trial["losses"], color=_GREY, marker=".", markersize=3, linewidth=0.8)
        axes.plot(chosen["losses"], color=_ORANGE, marker=".", label="chosen")
        axes.set_ylabel("held-out loss")
    else:
        raise InputError("no label could be held out, so there was no search")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("step")
    axes.legend(frameon=False)
    return figure


def _new_figure(title: str) -> tuple[Figure, Axes]:
    figure = Figure((5.2, 3.5), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _draw_bars(axes: Axes, names: Any, lengths: Any) -> Any:
    bars = axes.barh(range(len(names)), lengths, color=_BLUE)
    _name_rows(axes, names)
    return bars


def _name_rows(axes: Axes, names: Any) -> None:
    axes.set_yticks(range(len(names)), [_printable(name, 26) for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _printable(name: Any, length: int) -> str:
    return "".join(c if c.isprintable() else " " for c in shorten(name, length))


def embed_in_plane(rows: Matrix) -> np.ndarray:
    """Return a point for each row, (n, 2). The same rows always give the same points.

    This is a small version of UMAP (McInnes, Healy and Melville, 2018) with a = b = 1 and
    unweighted edges: from a start by PCA, nearest neighbours attract and random pairs repel.
    """
    rows = rows.to(torch.device("cpu"))
    n = len(rows)
    rng = np.random.default_rng(0)
    means, directions, _ = principal_components(rows, 2, seed=0)
    start = (rows.tensor() @ directions - means @ directions).numpy()
    start = np.pad(start, ((0, 0), (0, 2 - start.shape[1])))
    # A point is a complex number, so that no array needs an axis for the coordinates.
    points = 4 * (start @ [1, 1j]) / (start.std() or 1) + rng.normal(0, 0.01, (n, 2)) @ [1, 1j]
    k = min(_MAP_NEIGHBOURS, n - 1)
    neighbours = knn(rows.parts, [], torch.ones(rows.n_features), k)[0].numpy()
    for learning_rate in np.linspace(0.7, 0, _MAP_STEPS):
        offsets = points[neighbours] - points[:, None]
        attraction = offsets / (1 + np.abs(offsets) ** 2) / 2
        offsets = points[:, None] - points[rng.integers(n, size=(n, _NEGATIVE_SAMPLES))]
        squared = np.abs(offsets) ** 2
        repulsion = 2 * offsets / (0.1 + squared) / (1 + squared)
        forces = attraction.sum(axis=1) + repulsion.sum(axis=1)
        np.subtract.at(forces, neighbours.ravel(), attraction.ravel())
        points += learning_rate * forces / np.maximum(1, np.abs(forces) / 2)
    return np.stack([points.real, points.imag], axis=1)
