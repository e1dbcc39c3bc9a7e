"""The posterior of a regression with a sparse design."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit
from threadpoolctl import threadpool_limits

import bayesclf as bc
from bayesclf.data.encoded import InMemoryDataset
from bayesclf.fitting import sparse_posterior
from bayesclf.models.glm.likelihood.builder import build_likelihood
from bayesclf.models.glm.posterior.sparse_gibbs import SparseGibbs, warm_up
from bayesclf.utils.arrays import softmax

from ..helpers import assert_matches_reference, parametrize_study, summarise_draws
from ..sparse_data import make_sparse_table

ignore_short_runs = pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")


@pytest.fixture
def _use_sparse_design(monkeypatch):
    """Give a sparse design to any table, so that a test can be small."""
    monkeypatch.setattr("bayesclf.estimators.sparse_storage.MAX_NARROW_COLUMNS", 0)
    monkeypatch.setattr("bayesclf.estimators.sparse_storage.is_wide_and_sparse", lambda *_: True)


def make_difficult_table():
    """Columns 0 and 1 are duplicates, with bimodal coefficients. 2 and 3 are rare predictors, and 2 is perfect."""
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((400, 30)) < 0.1)
    X[:, 1] = X[:, 0]
    y = rng.random(400) < expit(5 * X[:, 0] - 2.5)
    X[:, 2:4] = 0
    events, non_events = np.flatnonzero(y & (X[:, 0] == 0)), np.flatnonzero(~y)
    X[events[:3], 2] = X[events[3:9], 3] = X[non_events[:2], 3] = 1
    return sparse.csr_array(X), y


@pytest.mark.reference
@pytest.mark.usefixtures("_use_sparse_design")
def test_duplicate_rare_and_bimodal_columns_match_nuts(load_nuts_reference):
    X, y = make_difficult_table()
    clf = bc.LogisticRegression(prior="shrinkage", random_state=0).fit(X, y)
    assert clf.fit_.model.design.is_sparse
    assert_matches_reference(clf, load_nuts_reference("sparse_difficult_columns", clf, X, y))


def compute_importance_summary(model, likelihood, draw_count=100_000):
    """Return the posterior means of bounded functions of the parameters, by weighting prior draws, and their errors."""
    draws = model.prior.draw_parameters(draw_count, model.n_contrasts, np.random.default_rng(1))
    weights = softmax(likelihood.logp(draws["beta"].reshape(draw_count, -1)), axis=0)
    values = compute_bounded_functions(draws)
    means = weights @ values
    return means, np.sqrt(weights**2 @ (values - means) ** 2)


def compute_bounded_functions(draws):
    values = np.tanh(np.column_stack([draws[name].reshape(len(draws[name]), -1) for name in sorted(draws)]))
    return np.c_[values, values**2]


INTERCEPT = {"intercept": bc.Prior("Normal", mu=0.5, sigma=0.7)}
EXPLICIT = {"x1": bc.Prior("Laplace", mu=0.5, b=1), "x2": bc.Prior("Cauchy", alpha=-1, beta=0.5)}
SMALL_MODELS = {
    "default": (bc.LogisticRegression(prior="shrinkage", priors=INTERCEPT), 2),
    "softmax": (bc.LogisticRegression(prior="shrinkage"), 3),
    "cloglog": (bc.LogisticRegression(prior="weak", link="cloglog"), 2),
    "horseshoe": (bc.LogisticRegression(prior="horseshoe"), 2),
    "learned normal": (bc.LogisticRegression(prior="normal", prior_scale="learn", link="probit"), 2),
    "explicit": (bc.LogisticRegression(prior="student_t", priors=EXPLICIT), 2),
    "ordinal logit": (bc.OrdinalRegression(prior="shrinkage"), 3),
    "ordinal cloglog": (bc.OrdinalRegression(prior="shrinkage", link="cloglog"), 3),  # 4 degenerates the weights
}


@pytest.mark.long
@ignore_short_runs
@pytest.mark.usefixtures("_use_sparse_design")
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_posterior_matches_importance_sampling_from_the_prior(name):
    estimator, class_count = SMALL_MODELS[name]
    X = np.zeros((12, 4))
    X[[0, 4, 8], 0], X[[0, 4, 8, 9], 1], X[[1, 2, 7], 2] = [1, 2, 1], [0.5, 1, 0.5, 1], [1, -1, 2]
    y, weights = np.arange(12) % 4 % class_count, np.tile([2, 1, 1], 4)
    fit = estimator.set_params(draws=400, weights="counts", random_state=0).fit(X, y, sample_weight=weights).fit_
    assert_matches_importance_sampling(fit)


def assert_matches_importance_sampling(fit):
    assert fit.model.design.is_sparse
    likelihood = build_likelihood(fit.model.design, fit.model.family, InMemoryDataset(fit.rows))
    expected, expected_errors = compute_importance_summary(fit.model, likelihood)
    values = compute_bounded_functions(fit.draws)
    actual = summarise_draws(values.reshape(*fit.shape, -1), range(values.shape[1]))
    assert np.abs((actual["mean"] - expected) / np.hypot(actual["mean_mcse"], expected_errors)).max() < 4


@pytest.mark.long
@ignore_short_runs
@pytest.mark.usefixtures("_use_sparse_design")
def test_column_that_is_the_sum_of_two_others_matches_importance_sampling():
    X, y = np.zeros((24, 3)), np.arange(24) < 13
    X[:8, 1], X[8:11, 2], X[:11, 0] = 1, 1, 1
    assert_matches_importance_sampling(
        bc.LogisticRegression(prior="shrinkage", draws=400, random_state=0).fit(X, y).fit_
    )


@parametrize_study(short=40, full=400)
@pytest.mark.usefixtures("_use_sparse_design")
def test_ranks_of_prior_draws_are_uniform(repeats):
    """Simulation-based calibration (Talts and others, 2018), with the last state of each chain as the draws."""
    X, y = make_difficult_table()
    fit = bc.LogisticRegression(prior="shrinkage", priors=INTERCEPT, inference="map").fit(X[:150], y[:150]).fit_
    model, rng, ranks = fit.model, np.random.default_rng(0), []
    for _ in range(repeats):
        truth = model.prior.draw_parameters(1, 1, rng)
        probabilities = softmax(model.make_log_proba_function(truth)(fit.rows), axis=1)[0, 1]
        rows = replace(fit.rows, y=(rng.random(150) < probabilities).astype(fit.rows.labels.dtype))
        likelihood = build_likelihood(model.design, model.family, InMemoryDataset(rows))
        gibbs = SparseGibbs(likelihood, model.prior, model.statistics.counts, 9, rng)
        warm_up([gibbs])
        for _ in range(10):
            gibbs.advance()
        draws = np.c_[gibbs.coefficients[:, 0, :5], gibbs.mixture.constrain_hyperparameters()["prior_scale"]]
        true_values = np.r_[truth["beta"][0, 0, :5], truth["prior_scale"], likelihood.logp(truth["beta"][0])]
        ranks.append((np.c_[draws, gibbs.log_likelihood] < true_values).sum(0))
    quantiles = (np.array(ranks) + rng.random(np.shape(ranks))) / 10
    assert stats.kstest(quantiles, "uniform").pvalue.min() > 0.001


@pytest.mark.long
@pytest.mark.parametrize("class_count", [2, 4])
def test_default_posterior_converges(class_count):
    X, y = make_sparse_table(class_count=class_count)
    clf = bc.LogisticRegression(random_state=0).fit(X, y)
    assert clf.fit_.model.design.is_sparse
    assert (clf.inference_, clf.fit_.caution) == ("hmc", "")
    assert clf.summary()["ess_tail"].min() >= 400


@pytest.mark.long
@ignore_short_runs
def test_single_precision_draws_give_the_same_results(monkeypatch, tmp_path):
    X, y = make_sparse_table()
    expected = bc.LogisticRegression(draws=50, random_state=0).fit(X, y)
    monkeypatch.setattr(sparse_posterior, "_MAX_DOUBLE_PRECISION_VALUES", 1000)
    bc.save(clf := bc.LogisticRegression(draws=50, random_state=0).fit(X, y), tmp_path / "model.nc")
    assert clf.fit_.draws["beta"].dtype == clf.fit_.summary_draws.dtype == np.float32
    columns = ["estimate", "sd", "lower", "upper"]  # rounding changes ties, and so the rank-based diagnostics
    np.testing.assert_allclose(clf.summary()[columns], expected.summary()[columns], atol=1e-5)
    for model in (clf, bc.load(tmp_path / "model.nc")):
        np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.long
@ignore_short_runs
@pytest.mark.usefixtures("_use_sparse_design")
def test_threaded_chains_with_screened_tests_match_importance_sampling(monkeypatch):
    """Three chains leave some lanes unused, and the raised tolerance repeats some tests in double precision."""
    monkeypatch.setattr(sparse_posterior, "_MIN_THREADED_NANOSECONDS", 0)
    monkeypatch.setattr("bayesclf.models.glm.posterior.single_precision._MIN_GRADIENT_COST", 0)
    monkeypatch.setattr("bayesclf.inference.screening._MIN_TOLERANCE", 0.05)
    X, y = np.zeros((24, 3)), np.arange(24) < 13
    X[:8, 0], X[8:16, 1], X[20:, 2] = 1, 1, 2
    estimator = bc.LogisticRegression(prior="shrinkage", chains=3, draws=500, random_state=0)
    with threadpool_limits(2):
        fit = estimator.fit(X, y).fit_
    assert_matches_importance_sampling(fit)
    with threadpool_limits(1):
        np.testing.assert_array_equal(estimator.fit(X, y).fit_.draws["beta"], fit.draws["beta"])


def test_compaction_keeps_evenly_spaced_draws_up_to_the_last():
    buffer = sparse_posterior._DrawBuffer(1, 9)
    for position in range(9):
        buffer.store(position, [{"index": np.array([position])}])
    buffer.compact(3)
    assert buffer.arrays["index"][0, :3].tolist() == [2, 5, 8]


@pytest.mark.long
def test_rejected_final_run_keeps_its_draws(monkeypatch):
    monkeypatch.setattr(sparse_posterior, "_MAX_RUNS", 2)
    monkeypatch.setattr("bayesclf.inference.diagnostics.Diagnostics.compute_required_length_ratio", lambda *_: 2.0)
    with pytest.warns(bc.ConvergenceWarning):
        fit = bc.LogisticRegression(draws=48, random_state=0).fit(*make_sparse_table()).fit_
    assert len(fit.attempts) == 2
    assert len(np.unique(fit.draws["beta"], axis=0)) == 4 * 48


def test_fit_of_hours_raises_before_sampling(monkeypatch):
    monkeypatch.setattr(bc.limits, "HOURS", 1e-6)
    with pytest.raises(bc.LimitError, match="Fitting 121 coefficients"):
        bc.LogisticRegression().fit(*make_sparse_table())
