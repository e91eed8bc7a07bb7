"""What a student keeps of the ensemble's features, and how it scales them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from dagefast.auto.prepare import is_table
from dagefast.auto.settings import Recipe
from dagefast.auto.synthetic import RowSynthesizer
from dagefast.diagnostics.drift import DriftProfile
from dagefast.encode.encoder import Encoded, Encoder
from dagefast.encode.pruning import Pruning
from dagefast.encode.standardize import FeatureTransform
from dagefast.encode.statistics import FeatureStatistics
from dagefast.exceptions import InputError
from dagefast.matrix import Matrix
from dagefast.model.inputs import StudentInputs
from dagefast.model.model import Model
from dagefast.model.views import NodeViews
from dagefast.ops.inputs import as_rows

MIN_ROWS = 5  # a word, a category or a column's values that fewer rows have could point to them

_MAX_TERMS, _MAX_CATEGORIES = 14_000, 2_000  # the commonest, which bound the file's size
_SPARSE_SCALE = 3  # a mostly empty column's usual values then lie where the logarithm bends
_NEIGHBOURS = 10
_MAX_RAMPS, _MAX_RAMPS_OF_EACH = 160, 8
_MIN_RAMP_WIDTH = 0.02  # in scaled units; a steeper one would magnify rounding
_SQUARED_LENGTH = 32  # of wide rows' inputs, on average, which suits the learning rate
_MAX_OFFSET = 1e4  # standard deviations; float32 would blur a column that lies further from 0
_MAX_SIZE = 1e30  # and beyond this, values or their factors could overflow it
_USUAL_QUANTILE, _USUAL_MARGIN = 0.995, 1.2


@dataclass(frozen=True)
class StudentLayout:
    """The nodes as the ensemble encodes them, and the way from such rows to a network's inputs."""

    views: NodeViews
    whole_encoder: Encoder
    rows: Any  # (nodes, d)
    is_table: bool
    is_number: np.ndarray  # (d,) the others are categories, parts and terms
    columns: np.ndarray  # (d,) as `RowSynthesizer` takes them
    is_common: np.ndarray  # (d,) the features that count
    pruning: Pruning | None  # None: the network takes the ensemble's own encoded rows
    inputs: StudentInputs

    @classmethod
    def of(cls, views: NodeViews, encoder: Encoder, model: Model | None = None) -> "StudentLayout":
        """Scale the features as the ensemble does.

        For a student of the `model`, which others will see, leave out those that few rows have.
        """
        assert views.nodes is not None
        standardizer, nodes = views.standardizer, views.nodes.to(torch.device("cpu"))
        rows = standardizer.inverse_transform(nodes)
        in_table = is_table(FeatureStatistics.fit(nodes, standardizer, 0), standardizer, Recipe())
        is_sparse = standardizer.sparse and not in_table
        is_number, columns = _describe_features(encoder, nodes.n_features)
        is_common = _are_common(model, nodes, rows, is_number, is_sparse)
        pruning = Pruning.of(encoder, is_common) if model else None
        remaining = pruning.features if pruning else np.arange(len(is_common))
        is_common &= np.isin(np.arange(len(is_common)), remaining)

        is_kept = is_common if standardizer.sparse else is_common | is_number
        is_kept = is_kept if is_kept.any() else np.arange(len(is_kept)) == 0
        used = np.r_[np.flatnonzero(is_kept & is_number), np.flatnonzero(is_kept & ~is_number)]
        n_numbers = int(is_number[used].sum())
        are_linked = model and model.evidence.linked_features is not None
        inputs = replace(
            _scaling(views, used, is_common[used], in_table),
            kept=np.asarray(np.searchsorted(remaining, used)),
            n_valued=0 if are_linked and not encoder.common_unit else n_numbers,
        )
        if model and not (is_common & (standardizer.scale > 0)).any():
            raise InputError(
                f"a student keeps only what {MIN_ROWS} rows or more share, and these rows share "
                "nothing that tells them apart: fit the model on more rows"
            )
        own_rows = pruning(rows) if pruning else rows
        inputs = _centred(inputs, own_rows)
        inputs = _with_ramps(inputs, own_rows, n_numbers) if in_table else inputs
        return cls(views, encoder, rows, in_table, is_number, columns, is_common, pruning, inputs)

    def network_inputs(self, x: Any) -> Matrix:
        """Return those of rows that the ensemble's encoder has made."""
        return self.inputs(self.own_rows(x))[0]

    def own_rows(self, x: Any) -> Any:
        """Return such rows as the network's own encoder makes them."""
        return self.pruning(x) if self.pruning else x

    @cached_property
    def usual_length(self) -> float:
        """A squared length of the inputs that hardly any node exceeds."""
        lengths = self.inputs(self.own_rows(self.rows))[1]
        return float(max(_USUAL_MARGIN * np.quantile(lengths, _USUAL_QUANTILE), 1))

    def synthesizer(self, classes: np.ndarray) -> RowSynthesizer:
        """Start more often from the nodes of small classes, whose borders would else be missed."""
        assert self.views.nodes is not None
        index, chances = self.views.index("whitened"), np.bincount(classes)[classes] ** -0.5
        neighbours = index.nearest(index.rows, _NEIGHBOURS).indices.cpu().numpy()
        return RowSynthesizer.of(
            self.views.nodes, neighbours, chances / chances.sum(), self.columns, self.is_number
        )

    def encoded(self, z: Any) -> Any:
        """Return a synthesizer's standardised rows as encoded ones."""
        return self.views.standardizer.inverse_transform(as_rows(z, "made-up rows"))

    def drift_profile(self, model: Model) -> DriftProfile:
        """Keep the ensemble's, which has seen the missing values. Terms have other weights now."""
        assert self.pruning is not None
        profile, encoder = model.drift_profile, self.pruning.encoder
        is_kept = self.is_common[profile.features]
        features = np.searchsorted(self.pruning.features, profile.features[is_kept])
        deciles, fractions = profile.deciles[:, is_kept], profile.fractions[:, is_kept]
        is_term = np.zeros(len(self.pruning.features), bool)
        for i, span in encoder.feature_spans.items():
            is_term[span] = (encoder.columns or [])[i].vocabulary is not None
        if (terms := is_term[features]).any():
            on_rows = sp.csr_array(self.own_rows(self.rows))[model.needs.sample_nodes]
            of_terms = DriftProfile.fit(Encoded(encoder, on_rows), features[terms])
            deciles[:, terms], fractions[:, terms] = of_terms.deciles, of_terms.fractions
        return DriftProfile(features, deciles, fractions, profile.n_rows)


def _describe_features(encoder: Encoder, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which features are numbers, and a number that each category column's all share."""
    is_number, columns = np.ones(d, bool), np.arange(d)
    for i, span in encoder.feature_spans.items():
        column = (encoder.columns or [])[i]
        is_number[span] = not (column.categories or column.vocabulary)
        if column.kind == "category":
            columns[span] = span.start
    return is_number, np.unique(columns, return_inverse=True)[1]


def _are_common(
    model: Model | None, nodes: Matrix, rows: Any, is_number: np.ndarray, is_sparse: bool
) -> np.ndarray:
    """Count the rows that have each word or category, and that differ from each number's median."""
    copies = np.bincount(model.needs.sample_nodes) if model else np.ones(len(nodes), np.int64)
    differs = nodes.with_values((nodes.values != 0).float()).scale_rows(torch.from_numpy(copies))
    counts = np.where(is_number, differs.column_sums().numpy(), (rows != 0).T @ copies)
    if model and (is_linked := model.evidence.linked_features) is not None:
        counts *= is_linked  # the ensemble only guesses at a row that has none of those
    is_limited = ~is_number | nodes.is_sparse
    order = np.flatnonzero(is_limited)[np.argsort(-counts[is_limited], kind="stable")]
    counts[order[_MAX_TERMS if is_sparse else _MAX_CATEGORIES :]] = 0
    return np.asarray(counts >= (MIN_ROWS if model else 1))


def _scaling(
    views: NodeViews, used: np.ndarray, is_common: np.ndarray, in_table: bool
) -> StudentInputs:
    """Take the ensemble's view on a log scale, if it has one, and else its plain view."""
    standardizer, shaped = views.standardizer, views.transformer.shaped
    view = shaped if shaped and shaped.logarithm else views.transformer.plain
    if in_table and standardizer.sparse:  # the forests see each column, however small its values
        view = FeatureTransform("", torch.full_like(view.before, _SPARSE_SCALE), logarithm=True)
    is_sparse = standardizer.sparse and not in_table
    centre, factors = standardizer.centre[used], standardizer.factors[used]
    ones = np.ones(len(used), np.float32)
    in_float32 = (np.abs(centre) * factors < _MAX_OFFSET) & (np.abs(centre) < _MAX_SIZE)
    in_float32 &= np.maximum(standardizer.scale[used], factors) < _MAX_SIZE
    centre = centre.astype(np.float32).astype(np.float64) if in_float32.all() else centre
    after = ones if view.after is None else view.after.cpu().numpy()[used].astype(np.float32)
    return StudentInputs(
        kept=used,
        n_valued=0,
        is_sparse=is_sparse,
        in_float32=bool(in_float32.all()),
        imputed=centre,
        origin=centre * (view.origin is None and not is_sparse),
        before=factors * view.before.cpu().numpy()[used] * is_common,
        after=after * is_common if view.logarithm else None,
        unit_length=view.unit_length,
        means=0 * ones,
        gain=1.0,
        ramps=np.zeros((2, 0, 0), np.float32),
    )


def _centred(inputs: StudentInputs, rows: Any) -> StudentInputs:
    z = inputs(rows)[0]
    means = z.column_sums() / len(z) * (not inputs.is_sparse)
    variance = float((z.squared().column_sums() / len(z) - means.square()).sum())
    gain = (min(z.n_features, _SQUARED_LENGTH) / max(variance, 1e-20)) ** 0.5
    return replace(inputs, means=means.numpy(), gain=gain)


def _with_ramps(inputs: StudentInputs, rows: Any, n_numbers: int) -> StudentInputs:
    """Add ramps from -1 to 1 between successive quantiles, unless the numbers are too many."""
    count = min(_MAX_RAMPS_OF_EACH, _MAX_RAMPS // n_numbers) if n_numbers else 0
    if count < 2:
        return inputs
    z = inputs(rows)[0].values.numpy()[:, :n_numbers]
    knots = np.quantile(z, np.linspace(0.02, 0.98, count + 1), axis=0)
    widths = np.diff(knots, axis=0)
    slopes = 2 / np.maximum(widths, _MIN_RAMP_WIDTH) * (widths > 0)
    intercepts = -slopes * (knots[:-1] + widths / 2)
    return replace(inputs, ramps=np.stack([slopes, intercepts]).astype(np.float32))
