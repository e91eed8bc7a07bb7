"""The parts of stacking and of the views, each against an independent computation."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler, normalize

from dagefast import AutoLabeler
from dagefast.auto.prepare import fit_views
from dagefast.auto.stacking import Scores, cross_fit_weights, fit_weights, stack
from dagefast.core.labeled import NO_FOLD, CrossValidation, LabeledSet
from dagefast.core.priors import class_factors
from dagefast.encode.standardize import Standardizer
from dagefast.encode.statistics import FeatureStatistics
from dagefast.model.ensemble import centred_logits
from tests.samples import clusters, hide_labels


def noisy_logits(classes, noises):
    rng = np.random.default_rng(0)
    return np.stack([np.eye(3)[classes] + rng.normal(0, s, (len(classes), 3)) for s in noises])


def test_the_weights_are_scipys_minimum_of_the_penalised_cross_entropy():
    classes, prior = np.repeat([0, 1, 2], [40, 15, 5]), np.array([1.0, 2, 3])
    logits = noisy_logits(classes, [0.5, 1, 3])
    label_weights = np.bincount(classes)[classes] ** -0.5

    def objective(logs):
        w = np.exp(logs)
        own = log_softmax(np.tensordot(w, logits, 1), axis=1)[np.arange(60), classes]
        divergence = (w * np.log(w / prior) - w).sum()
        return -own @ label_weights / label_weights.mean() + 3 / prior.sum() * divergence

    want = np.exp(minimize(objective, np.log(prior), tol=1e-10).x)
    logits, classes, prior = map(torch.from_numpy, (logits, classes, prior))
    is_in_fit = torch.stack([classes >= 0, classes < 0])
    got = fit_weights(logits.float(), classes, is_in_fit, prior.float(), prior_strength=3)
    np.testing.assert_allclose(got, [want, prior], rtol=1e-2)


def test_a_folds_logits_are_stacked_by_weights_that_did_not_see_its_labels():
    classes, folds = torch.arange(48) % 3, torch.arange(48) // 12
    logits = torch.from_numpy(noisy_logits(classes, [0.7, 1.5])).float()
    changed = classes.where(folds != 0, classes.roll(1))
    (weights, stacked), (other_weights, other_stacked) = (
        cross_fit_weights(
            logits,
            CrossValidation.from_folds(LabeledSet(torch.arange(48), each, 3), folds),
            torch.ones(2),
            3,
        )
        for each in (classes, changed)
    )
    stacked, other_stacked = stacked / weights.sum(), other_stacked / other_weights.sum()
    torch.testing.assert_close(stacked[:12], other_stacked[:12])
    assert not torch.allclose(stacked[12:], other_stacked[12:], atol=1e-2)


def test_scaled_logits_are_centred_and_their_largest_is_one_on_average():
    proba = torch.from_numpy(np.random.default_rng(0).dirichlet([4, 1, 1], 500)).float()
    labeled = LabeledSet(torch.arange(6), torch.arange(6) % 3, 3)
    validation = CrossValidation.from_folds(labeled, torch.tensor([NO_FOLD, *[0] * 5]))
    factors = class_factors(proba.T.expand(2, -1, -1), torch.ones(3) / 3, strength=1)
    scaled = Scores.from_proba("a", None, proba.T, proba[:6], factors, validation, prior=1)
    (member,) = scaled.members
    logits = member.weight * centred_logits(proba.T, member.class_factors[:, None]).T
    torch.testing.assert_close(scaled.logits.T, logits)
    torch.testing.assert_close(scaled.oof_logits, logits[:6] * (torch.arange(6) > 0)[:, None])
    torch.testing.assert_close(logits.sum(1), torch.zeros(500))
    assert float(logits.amax(1).mean()) == pytest.approx(1)
    assert logits.argmax(1).bincount().max() < 200 < 350 < proba.argmax(1).bincount().max()


def test_a_stack_joins_another_as_one_learner_on_the_labels_that_all_held_out():
    rng, labeled = np.random.default_rng(0), LabeledSet(torch.arange(48), torch.arange(48) % 3, 3)
    folds, factors = torch.arange(48) // 12, torch.ones(5, 3, 1)
    proba = torch.from_numpy(rng.dirichlet([1, 1, 1], (3, 100))).float()

    def scores(number, folds):
        validation, own = CrossValidation.from_folds(labeled, folds), proba[number]
        return Scores.from_proba(str(number), None, own.T, own[:48], factors, validation, prior=1)

    first = stack([scores(0, folds), scores(1, folds)], labeled, 5, 4)
    second = stack([first, scores(2, folds.where(folds == 3, NO_FOLD))], labeled, 5, 4)
    pairs = zip(second.members, proba, strict=True)
    want = sum(member.weight * centred_logits(own.T, factors[0]) for member, own in pairs)
    torch.testing.assert_close(second.logits, want)
    assert sum(member.fraction for member in second.members) == pytest.approx(1)
    assert (second.folds != NO_FOLD).tolist() == [False] * 36 + [True] * 12
    torch.testing.assert_close(
        second.oof_logits[:36] / second.size, first.oof_logits[:36] / first.size
    )


def views_of(x):
    standardizer = Standardizer.fit(x)
    rows = standardizer.transform(x)
    transformer = fit_views(FeatureStatistics.fit(rows, standardizer, 0))
    dense = {view: each.tensor().to_dense().numpy() for view, each in transformer(rows)[0].items()}
    return transformer.names, dense


def test_a_mixed_table_is_standardised():
    x = np.random.default_rng(0).lognormal(size=(200, 4)) * [1, 10, 100, 1000]
    names, views = views_of(x)
    assert names == {"plain": "standardised", "shaped": "on a log scale"}
    plain = views["plain"]
    np.testing.assert_allclose(plain - plain.mean(0), StandardScaler().fit_transform(x), atol=1e-5)
    np.testing.assert_allclose(views["shaped"], np.arcsinh(plain) / np.arcsinh(plain).std(0), 1e-4)
    # Half way to whitened: uncorrelated, with the square roots of the components' variances.
    variances = np.linalg.eigvalsh(np.cov(plain.T, bias=True))[::-1]
    covariance = np.cov(views["whitened"].T, bias=True)
    np.testing.assert_allclose(covariance, np.diag(np.sqrt(variances)), atol=1e-4)


def test_sparse_counts_become_scikit_learns_tf_idf_of_their_logarithms():
    counts = (
        np.random.default_rng(0).poisson(np.linspace(0.05, 0.15, 300), (200, 300)).astype(float)
    )
    names, views = views_of(sp.csr_array(counts))
    assert set(names.values()) == {"as TF-IDF"}
    want = normalize(np.arcsinh(counts) * TfidfTransformer().fit(counts).idf_)
    np.testing.assert_allclose(views["shaped"], want, atol=1e-5)


@pytest.mark.filterwarnings("ignore::dagefast.DagefastWarning")
def test_progress_rises_to_its_end():
    x, truth = clusters([0, 1])
    reports = []
    AutoLabeler().fit(x, hide_labels(truth, 4), progress=lambda d, total: reports.append(d / total))
    assert reports == sorted(reports)
    assert 0 < reports[0] < 0.1 < reports[-1] == 1
