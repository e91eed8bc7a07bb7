"""One fit on one set of labels. `AutoLabeler.fit` and `update` both run it."""

import math
import operator
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagefast.auto import learners, weak_labels
from dagefast.auto.diagnose import Solution, caveats, diagnose
from dagefast.auto.learners import learned_graph
from dagefast.auto.learners.graphs import graph_fractions
from dagefast.auto.prepare import Learned, Nodes, Prepared, TrainingRows, prepare
from dagefast.auto.problem import Learner, Problem, Round, require_rows
from dagefast.auto.settings import Recipe, Settings
from dagefast.auto.stacking import Scores, disagreement, stack, with_unsupervised_priors
from dagefast.auto.stand_in import needs_stand_in, with_stand_in
from dagefast.auto.voting import learn_from_votes
from dagefast.auto.weak_labels import WeakLabels
from dagefast.core.context import FitContext, thread_pool
from dagefast.core.labeled import (
    NO_FOLD,
    CrossValidation,
    LabeledSet,
    Subsample,
    assign_folds,
    extend_folds,
    subsample,
)
from dagefast.core.priors import initial_priors, with_class_weights
from dagefast.diagnostics.calibration import PackedProbabilities, Prediction
from dagefast.diagnostics.leakage import near_duplicate_fraction
from dagefast.diagnostics.novelty import NoveltyDetector, distance_features, standardized_features
from dagefast.encode.inputs import as_matrix
from dagefast.model.ensemble import NOVELTY_VIEWS, Ensemble, RawPrediction
from dagefast.model.model import Model
from dagefast.model.views import NodeViews
from dagefast.ops.devices import moved_to
from dagefast.utils.system import release_freed_memory, require_memory

_FOLDS_STREAM, _SAMPLE_STREAM = 1, 2  # with the fit's seed, they seed the folds and the sample
_BYTES_PER_PROBABILITY = 280  # of a node and a class, for all learners and folds
_BYTES_PER_FEATURE = 3000  # for the principal components
_UNTIL_LABELING = 0.7  # of the progress, where tasks then label all rows
_COST_OF_EXTENDING = 2  # to the rows outside a sample, as `Learner.cost`


class Fit(NamedTuple):
    """All that a fit returns."""

    model: Model
    prediction: Prediction  # for the training rows
    rows: TrainingRows  # for the next labels
    caveats: list[str]


def fit(
    rows: TrainingRows,
    given: LabeledSet,
    settings: Settings,
    context: FitContext,
    earlier: Model | None,
    classes: np.ndarray,
) -> Fit:
    """Label all rows. `earlier` is the model that an update starts from."""
    weak, guesses = WeakLabels(), rows.inputs.guesses
    votes = None if guesses is None else guesses.votes(classes)
    final = learning = context.portion(0, _UNTIL_LABELING) if rows.others else context
    if settings.descriptions is not None:
        data = require_rows(rows.data, "goes by the classes' names")
        weak = weak_labels.from_class_names(data, given, settings)
    elif guesses is not None and not given.counts.all():
        weak = weak_labels.from_guesses(rows.inputs, classes, given, settings.recipe.stand_in_rows)
    if not given.counts.all() and len(weak.rows) == 0:
        quick = replace(settings, network=False, priors=None)

        def held_out_logits(negatives: WeakLabels) -> Tensor:
            nonlocal rows
            trial, rows = solve(rows, given, negatives, quick, learning.portion(0, 0.4))
            return trial.stacked.oof_logits

        weak = weak_labels.as_negatives(rows.n_rows, given, rows.inputs, votes, held_out_logits)
        final = learning.portion(0.4, 1)

    solution, rows = solve(rows, given, replace(weak, votes=votes), settings, final)
    model = diagnose(solution, earlier)
    found, has_stand_in = list(caveats(solution)), model.ensemble.stand_in is not None
    if others := rows.others:
        rows = TrainingRows(others.n_rows, rows.inputs)  # without the graph, before all are labeled
        release_freed_memory()
        prediction = others.label(model, context.portion(_UNTIL_LABELING, 1).progress)
        assert prediction.novelty is not None
        guesses = others.guesses
        model = model.of_all_rows(others.held, prediction.novelty)
    else:
        prediction = model.calibrate(solution.raw)
        model.guess(prediction, np.setdiff1d(model.evidence.lacking, given.indices.cpu().numpy()))
    if guesses:
        model.add_guesses(prediction, guesses, classes)
    if has_stand_in and (guesses or not others):  # rounded, as a loaded model has them
        rounded = PackedProbabilities.pack(prediction.proba).unpacked()
        prediction = replace(prediction, proba=rounded)
    context.portion(0, 1).progress(1, 1)
    return Fit(model, prediction, rows, found)


def solve(
    rows: TrainingRows, given: LabeledSet, weak: WeakLabels, settings: Settings, context: FitContext
) -> tuple[Solution, TrainingRows]:
    """Fit and stack the learners. The quick ones come first, and the slow get the time left."""
    began, recipe = time.monotonic(), settings.recipe
    known_priors = weak.priors if settings.priors is None else settings.priors
    labeled = with_class_weights(_with_guesses(rows, given, weak), known_priors)
    is_given = torch.isin(labeled.indices, given.indices)

    # Prepare, and give each label its fold.
    sample = _draw_sample(rows, labeled, recipe)
    prepared = _prepare(rows, sample, recipe)
    is_plain, learned = sample.rows is None and len(weak.rows) == 0, rows.learned
    if learned and (not is_plain or learned.changed_fraction(labeled) >= recipe.learn_again_at):
        learned = None
    if is_plain and labeled.groups is None:
        labeled = _with_found_groups(labeled, prepared)
        sample = sample._replace(labeled=labeled)
    n_all = rows.others.n_rows if rows.others else rows.n_rows
    if n_all >= recipe.many_rows:
        recipe = replace(recipe, n_folds=recipe.n_folds_of_many_rows)
    folds = _assign_folds(sample.labeled, learned, recipe, rows.inputs.seed)
    if not weak.are_held_out:
        folds = folds.where(is_given[sample.has_label], NO_FOLD)
    on_nodes = sample.labeled.mapped(prepared.nodes.sample_nodes)
    priors = initial_priors(labeled, n_all) if known_priors is None else known_priors
    problem = Problem(
        data=rows.data,
        inputs=rows.inputs,
        prepared=prepared,
        settings=settings,
        validation=CrossValidation.from_folds(on_nodes, folds),
        priors=torch.from_numpy(priors).to(folds.device, torch.float32),
        weak=weak,
        context=context,
        kept=dict(learned.kept) if learned else {"all rows": rows.all_rows},
        others=rows.others,
    )
    rounds = {each: _applicable(problem, each) for each in Round}
    steps = _divided(context, rounds, problem.is_sampled)

    # On the nodes: the first two rounds, and then the learners of any guesses.
    found, supervised, distances = _fit_side_by_side(rounds[Round.FIRST], problem, next(steps))
    stacked = _stack_on_nodes(list(found.values()), problem)
    for each in rounds[Round.SECOND]:
        own = _with_time_to_finish(next(steps), time.monotonic() - began, problem.is_sampled)
        if later := each.fit(replace(problem, stack=stacked, context=own)):
            found |= _by_title(later)
            stacked = _stack_on_nodes(list(found.values()), problem)
    spreading = learned_graph.spreading(problem)
    disputed = disagreement((each.logits for each in found.values()), stacked)
    del found
    voting = None
    if weak.votes is not None:
        stacked, voting = learn_from_votes(problem, stacked, labeled, is_given, sample.has_label)
    ensemble, raw = _ensemble_on_nodes(problem, stacked, spreading, distances)
    problem.cache.clear()  # the learners' fits, before all rows need the memory
    if problem.is_sampled:  # and what no update would use, since it has another sample
        problem.kept.pop("graphs", None)
        prepared.memo.clear()

    # From the nodes to all rows.
    fractions = graph_fractions(stacked.members)
    problem = replace(problem, prefers_whitened=fractions["whitened"] > fractions["shaped"])
    ensemble, raw = _extend(ensemble, raw, problem, next(steps))
    stacked = replace(stacked, members=ensemble.members)
    stacked = _on_all_labels(stacked, raw.logits, labeled, sample.has_label)
    validation = CrossValidation.from_folds(labeled, stacked.folds)
    problem = replace(problem, validation=validation, ensemble=ensemble)

    # The last round.
    last = [stacked]
    for each in rounds[Round.LAST]:
        last += each.fit(replace(problem, stack=stacked, context=next(steps)))
        raw = raw._replace(reached=raw.reached | each.reaches_all)
    if voting and not weak.are_held_out:  # these have spread the stand-ins, and seen no other guess
        trust = max(len(given) / len(labeled), recipe.least_guess_weight)
        last[1:] = [replace(each, prior=each.prior * trust) for each in last[1:]]
    if len(last) > 1:
        stacked = stack(last, labeled, recipe.last_prior_weight_sum, recipe.last_prior_strength)

    all_rows = problem.kept.pop("all rows", None)
    if is_plain and learned is None and problem.kept:
        groups = torch.arange(rows.n_rows) if rows.inputs.groups is None else rows.inputs.groups
        learned = Learned.note(problem.kept, problem.validation, groups)
    if problem.is_sampled:
        rows = replace(rows, nodes=None, prepared=None, learned=None, all_rows=all_rows)
    else:
        rows = replace(rows, nodes=prepared.nodes, prepared=prepared, learned=learned)
    return Solution(
        problem=problem,
        is_given=is_given,
        is_sampled=sample.has_label,
        on_nodes=on_nodes,
        ensemble=replace(ensemble, members=stacked.members),
        stacked=stacked,
        raw=raw._replace(logits=stacked.logits.T),
        supervised=supervised,
        spreading=spreading,
        disagreement=disputed,
        voting=voting,
    ), rows


def _with_guesses(rows: TrainingRows, given: LabeledSet, weak: WeakLabels) -> LabeledSet:
    """Return all that the learners train on, in the order of the rows."""
    if len(weak.rows) == 0:
        return given
    codes = given.codes(rows.n_rows).cpu()
    codes[weak.rows] = torch.from_numpy(weak.classes)
    labeled = LabeledSet.from_codes(codes, given.n_classes, rows.inputs.groups)
    return moved_to(given.indices.device, labeled)


def _draw_sample(rows: TrainingRows, labeled: LabeledSet, recipe: Recipe) -> Subsample:
    """Take all rows or, where they are many, a sample that keeps the labels."""
    n, c = rows.n_rows, labeled.n_classes
    size = max(recipe.sample_probabilities // c, recipe.min_sample_rows_per_class * c)
    size = min(recipe.sample_rows, size)
    rng = np.random.default_rng([rows.inputs.seed, _SAMPLE_STREAM])
    guessed = rows.inputs.guesses.rows if rows.inputs.guesses and n > 2 * size else None
    return subsample(n, labeled, size if n > 2 * size else None, rng, guessed)


def _prepare(rows: TrainingRows, sample: Subsample, recipe: Recipe) -> Prepared:
    """Take what an earlier fit has prepared from all rows, or else do that work."""
    c, n = sample.labeled.n_classes, rows.n_rows if sample.rows is None else len(sample.rows)

    def require_room(n_features: int) -> None:
        needed = _BYTES_PER_PROBABILITY * n * c + _BYTES_PER_FEATURE * n_features
        require_memory(needed, f"a fit on {n_features:,} features in {c:,} classes")

    if sample.rows is None and rows.nodes is not None:
        require_room(rows.nodes.rows.n_features)
        return rows.prepared or prepare(rows.nodes, recipe, rows.inputs.seed)
    data = require_rows(rows.data, f"has {rows.n_rows:,} rows in {c} classes")
    require_room(math.prod(data.x.shape[1:]))
    nodes = Nodes.of(data, sample.rows, sample.has_label.device)
    return prepare(nodes, recipe, rows.inputs.seed)


def _with_found_groups(labeled: LabeledSet, prepared: Prepared) -> LabeledSet:
    """Hold near-duplicates out together, where a held-out label could otherwise be looked up."""
    on_nodes, clusters = labeled.mapped(prepared.nodes.sample_nodes), prepared.clusters
    if clusters is None or not near_duplicate_fraction(clusters, on_nodes):
        return labeled
    return replace(labeled, groups=clusters.as_groups(on_nodes))


def _assign_folds(
    labeled: LabeledSet, learned: Learned | None, recipe: Recipe, seed: int
) -> Tensor:
    rng = np.random.default_rng([seed, _FOLDS_STREAM])
    if learned is None:
        most = int(labeled.counts.max()) if labeled.n_classes > recipe.many_classes else math.inf
        return assign_folds(labeled, int(max(2, min(recipe.n_folds, most))), rng)
    return extend_folds(labeled, learned.folds[labeled.indices], recipe.n_folds, rng)


def _applicable(problem: Problem, when: Round) -> list[Learner]:
    return [each for each in learners.LEARNERS if each.round is when and each.applies(problem)]


def _divided(
    context: FitContext, rounds: dict[Round, list[Learner]], is_sampled: bool
) -> Iterator[FitContext]:
    """Yield the context of each step of `solve` in turn, with its part of the progress."""
    second, last = ([each.cost for each in rounds[when]] for when in (Round.SECOND, Round.LAST))
    ends = np.cumsum([0, 1, *second, _COST_OF_EXTENDING * is_sampled, *last])
    return (context.portion(start, end) for start, end in pairwise(ends / ends[-1]))


def _with_time_to_finish(
    context: FitContext, seconds_so_far: float, is_sampled: bool
) -> FitContext:
    """Move a deadline forward, so that the steps after the second round end in time.

    They take about as long as the steps before. What the rows outside a sample will take is not
    known, so there, the round stays within a sixth of the time.
    """
    seconds = context.seconds_left - seconds_so_far
    return replace(context, deadline=time.monotonic() + seconds / (6 if is_sampled else 1))


def _fit_side_by_side(
    first: list[Learner], problem: Problem, context: FitContext
) -> tuple[dict[str, Scores], list[Scores], Tensor]:
    """Return the learners' scores, the supervised ones again, and the features of novelty."""
    graphs = [problem.prepared.graphs[view] for view in NOVELTY_VIEWS]
    # On wide rows the distances take longest, so they start first.
    tasks: list[partial[Any]] = [partial(distance_features, graphs, problem.validation)]
    tasks += [partial(each.fit, problem) for each in first]
    with thread_pool(context, problem.priors.device, report=True) as parallel_map:
        distances, *results = parallel_map(operator.call, tasks)
    pairs = zip(first, results, strict=True)
    supervised = [scores for each, found in pairs if each.is_supervised for scores in found]
    return _by_title(chain(*results)), supervised, distances


def _by_title(found: Iterable[Scores]) -> dict[str, Scores]:
    return {scores.members[0].title: scores for scores in found}


def _stack_on_nodes(found: list[Scores], problem: Problem) -> Scores:
    recipe, prepared = problem.recipe, problem.prepared
    # A table's categories cut its graph, whatever the classes are.
    graph = prepared.graphs["plain"] if prepared.statistics.common_unit else None
    found = with_unsupervised_priors(found, graph)
    return stack(found, problem.validation.labeled, recipe.prior_weight_sum, recipe.prior_strength)


def _ensemble_on_nodes(
    problem: Problem, stacked: Scores, spreading: learned_graph.Spreading, distances: Tensor
) -> tuple[Ensemble, RawPrediction]:
    """Collect what predicts new rows, and the nodes' own results."""
    prepared, validation, logits = problem.prepared, problem.validation, stacked.logits.T
    nodes, graphs = prepared.nodes, prepared.graphs
    indexes = {view: graphs[view].index for view in prepared.neighbours}
    learned = spreading.classifier
    views = NodeViews(nodes.standardizer, prepared.transformer, indexes, learned, nodes.rows)
    radii, (outliers, outlier_scores) = graphs["plain"].index.radii, prepared.outliers
    features = standardized_features(distances, logits, graphs["whitened"], validation)
    detector = NoveltyDetector.fit(features, radii, validation, outliers)
    novelty = detector.score_nodes(radii).maximum(outlier_scores)
    return Ensemble(views, stacked.members, detector), RawPrediction(
        logits, learned.reached, novelty
    )


def _extend(
    ensemble: Ensemble,
    on_nodes: RawPrediction,
    problem: Problem,
    context: FitContext,
) -> tuple[Ensemble, RawPrediction]:
    """Give each row its node's results. Rows outside a sample are predicted."""
    nodes = problem.prepared.nodes
    on_sample = RawPrediction(*(each[nodes.sample_nodes] for each in on_nodes))
    if problem.data is None or not problem.is_sampled:
        return ensemble, on_sample
    if needs_stand_in(problem):
        ensemble = with_stand_in(ensemble, on_nodes, problem)
    context.progress(1, 2)
    raw = ensemble.predict_rows(
        as_matrix(problem.data.x), torch.float32, context.portion(0.5, 1).progress
    )
    for out, own in zip(raw, on_sample, strict=True):
        out[nodes.sample_rows] = own.to(out.dtype)
    return ensemble, raw


def _on_all_labels(
    stacked: Scores, logits: Tensor, labeled: LabeledSet, is_sampled: Tensor
) -> Scores:
    """Return the stack with all rows' `logits`. A label outside the sample belongs to no fold."""
    oof_logits, folds = logits[labeled.indices], torch.full_like(labeled.indices, NO_FOLD)
    oof_logits[is_sampled], folds[is_sampled] = stacked.oof_logits, stacked.folds
    return replace(stacked, logits=logits.T, oof_logits=oof_logits, folds=folds)
