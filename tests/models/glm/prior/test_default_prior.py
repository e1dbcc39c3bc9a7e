"""The documented properties of `prior="auto"`, under both of the priors that it selects."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegressionCV

import bayesclf as bc
from bayesclf.design.scaling import QuantileSketch

from .... import datasets
from ....benchmarks.timing import measure_peak_megabytes
from ....helpers import make_gaussian_data, make_two_by_two_data, run_python

both_priors = pytest.mark.parametrize("prior", ["weak", pytest.param("shrinkage", marks=pytest.mark.long)])
each_outlier = pytest.mark.parametrize("value", [30, 200, 999, -999999])


def fit_classifier(X, y, sample_weight=None, **parameters):
    return bc.LogisticRegression(random_state=0, **parameters).fit(X, y, sample_weight)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("signal", [0, 1.5])
@pytest.mark.long
def test_few_rows_and_many_columns_predict_as_well_as_a_cross_validated_ridge(signal):
    losses = []
    for seed in range(12):
        X, y = datasets.make_numeric_data(3100, 30, seed=seed, signal=signal)
        fits = fit_classifier(X[:100], y[:100]), LogisticRegressionCV(scoring="neg_log_loss").fit(X[:100], y[:100])
        losses.append([metrics.log_loss(y[100:], classifier.predict_proba(X[100:])) for classifier in fits])
    actual_loss, ridge_loss = np.mean(losses, axis=0)
    assert actual_loss < 1.01 * ridge_loss


@pytest.mark.parametrize("inference", ["auto", "map"])
@pytest.mark.parametrize("value", [999, 1e12, 1e100])
@both_priors
def test_an_extreme_outlier_that_agrees_with_its_label_changes_no_prediction(value, inference, prior):
    X, y = (pd.concat([array] * 25, ignore_index=True) for array in make_two_by_two_data())
    X = X.astype(float)
    X.loc[200], y[200] = value, 1
    assert_allclose(
        fit_classifier(X, y, prior=prior, inference=inference).predict_proba([[0], [1]])[:, 1], [0.25, 0.75], atol=0.02
    )


def make_outlier_data(value, *, agrees_with_label):
    """Return data in which one row has `value` in the first feature, whose coefficient is positive."""
    X, y = make_gaussian_data()
    label = int((value > 0) == agrees_with_label)
    X[6 + label, 0] = value
    return X, y


@each_outlier
@both_priors
def test_an_outlier_that_agrees_with_its_label_does_not_change_auc(value, prior):
    X_test, y_test = make_gaussian_data(4000, seed=1)
    expected, actual = (
        metrics.roc_auc_score(y_test, fit_classifier(X, y, prior=prior).decision_function(X_test))
        for X, y in (make_gaussian_data(), make_outlier_data(value, agrees_with_label=True))
    )
    assert actual == pytest.approx(expected, abs=0.02)


def fit_partitions(X, y, prior):
    frame = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), npartitions=3)
    return fit_classifier(frame.drop(columns="y"), frame["y"], prior=prior)


def cross_validate(X, y, prior):
    return bc.evaluate(bc.LogisticRegression(prior=prior), X, y, cv=5)


@pytest.mark.parametrize("run", [fit_classifier, fit_partitions, cross_validate])
@each_outlier
@both_priors
def test_an_outlier_that_contradicts_its_label_raises(run, value, prior):
    with pytest.raises(
        bc.DataError, match=rf"'x0' contains extreme outliers: {value}.*LogisticRegression.outliers='keep'"
    ):
        run(*make_outlier_data(value, agrees_with_label=False), prior=prior)


@each_outlier
@both_priors
def test_outliers_keep_converges(value, prior):
    X, y = make_outlier_data(value, agrees_with_label=False)
    assert fit_classifier(X, y, prior=prior, outliers="keep", inference="map").converged_


@both_priors
def test_a_kept_outlier_constrains_the_posterior(prior):
    """In a column of noise, one outlier rules out one sign of the coefficient."""
    X, y = make_gaussian_data()
    X[7, 1] = 1e6 * np.sign(fit_classifier(X, y).coef_[0, 1])
    draws = fit_classifier(X, y, prior=prior, outliers="keep").idata_.posterior["coef"].sel(term="x1")
    assert (draws * X[7, 1] > -20).all()


def test_a_rare_count_has_about_the_scale_of_its_indicator():
    X, y = datasets.load_imputed("modeldata", "lending_club", "Class")
    X = X[["acc_now_delinq", "int_rate"]]
    count_row, indicator_row = (
        fit_classifier(data, y, prior="shrinkage").summary().loc["acc_now_delinq"]
        for data in (X, X.clip(upper=[1, 99], axis=1))
    )
    assert abs(count_row["estimate"] - indicator_row["estimate"]) < 0.4 * indicator_row["sd"]


@both_priors
def test_the_reference_level_changes_no_prediction_for_a_district(prior):
    X, y = datasets.load_imputed("mlmRev", "Contraception", "use", "woman")
    districts, probabilities = sorted(set(X["district"])), []
    for levels in (districts, [11, *(level for level in districts if level != 11)]):
        data = X.astype({"district": pd.CategoricalDtype(levels)})
        probabilities.append(fit_classifier(data, y, prior=prior).predict_proba(data[X["district"] == 11])[:, 1].mean())
    assert probabilities[0] == pytest.approx(probabilities[1], abs=0.01)


@both_priors
@pytest.mark.long
def test_a_rare_event_keeps_its_rate(prior):
    X, y = np.random.default_rng(0).standard_normal((20_000, 3)), np.arange(20_000) < 2
    assert fit_classifier(X, y, prior=prior).predict_proba(X)[:, 1].mean() == pytest.approx(1e-4, rel=0.15)


def make_factor_data(seed, class_count):
    """Return features with several factors, a copy with their levels in a random order, and labels."""
    rng = np.random.default_rng(seed)
    X, y = datasets.make_site_data(120, 12, class_count, seed)
    X = X.assign(arm=rng.choice(list("pqrs"), 120), sex=rng.choice(list("fm"), 120))
    factors = X.select_dtypes(exclude="number").columns
    return X, X.astype({name: pd.CategoricalDtype(rng.permutation(X[name].unique().tolist())) for name in factors}), y


@both_priors
@pytest.mark.parametrize("degree", [1, 2])
@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_the_order_of_levels_changes_no_prediction(degree, prior, seed, class_count):
    X, shuffled, y = make_factor_data(seed, class_count)
    expected, actual = (fit_classifier(data, y, prior=prior, inference="map", degree=degree) for data in (X, shuffled))
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)


@both_priors
@pytest.mark.parametrize("degree", [1, 2])
@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_reported_coefficients_reproduce_the_log_odds(degree, prior, seed, class_count):
    X, shuffled, y = make_factor_data(seed, class_count)
    classifier = fit_classifier(shuffled, y, prior=prior, inference="map", degree=degree)

    def evaluate_term(term):
        if "*" in term or "^" in term:
            factors = term.split("*") if "*" in term else [term.removesuffix("^2")] * 2
            return np.prod([evaluate_term(factor) for factor in factors], axis=0)
        column, _, level = term.removesuffix("]").partition("[")
        return (X[column] == level if level else X[column]).to_numpy(float)

    terms = classifier.odds_ratios().index.get_level_values("term").unique()[1:]
    expected = (
        np.column_stack([evaluate_term(term) for term in terms]) @ classifier.term_coef_.T + classifier.intercept_
    )
    assert_allclose(classifier.decision_function(X), expected.squeeze(), atol=1e-8)


@both_priors
@given(st.integers(0, 1000), st.floats(-1e3, 1e3), st.sampled_from([-250, 1e-3, 7]))
def test_an_affine_transformation_of_features_changes_no_prediction(prior, seed, origin, factor):
    X, y = datasets.make_numeric_data(61, 3, seed=seed)
    X[:, 0] = np.exp(X[:, 0]).round(1)
    assert_allclose(
        *(fit_classifier(Z, y, prior=prior, inference="map").predict_proba(Z) for Z in (X, origin + factor * X)),
        atol=1e-5,
    )


def test_the_robust_scale_of_merged_sketches_is_the_sd_of_a_normal_feature():
    column = stats.norm.ppf((np.random.default_rng(0).permutation(60_000) + 0.5) / 60_000, 5, 3)
    column[:60] = 1e9
    first, second = (QuantileSketch.from_column(partition, None) for partition in np.split(column, [10_000]))
    assert_allclose(first.merge(second).compute_median_and_scale(), [5, 3], rtol=0.01)


def test_pooled_levels_match_lme4():
    """glmer(use ~ age + I(age^2) + urban + livch + (1 | district), binomial, nAGQ = 15), in lme4 2.0.6."""
    X, y = datasets.load_imputed("mlmRev", "Contraception", "use", "woman")
    summary = fit_classifier(
        X.astype({"district": "category"}).assign(square=X["age"] ** 2), y, prior="shrinkage"
    ).summary()
    assert_allclose(summary.loc[["urban[Y]", "sd(district)"], "estimate"], [0.6967, 0.4786], atol=0.06)


@pytest.fixture(scope="module")
def pooled_fit(tmp_path_factory):
    """Return the features, and a fit to them that was saved and loaded."""
    X, y = datasets.make_site_data(3000, 30, sd=1.5)
    path = tmp_path_factory.mktemp("pooled") / "fit.nc"
    bc.save(fit_classifier(X, y, prior="shrinkage"), path)
    return X, bc.load(path)


def test_the_log_odds_of_a_new_level_have_the_sd_of_the_levels(pooled_fit):
    X, classifier = pooled_fit
    log_odds = special.logit(classifier.predict_proba_draws(X[:1].assign(site="elsewhere")).sel(outcome=1))
    assert log_odds.std() == pytest.approx(classifier.summary().loc["sd(site)", "estimate"], rel=0.1)


def test_a_new_level_has_the_mean_probability_of_the_levels(pooled_fit):
    X, classifier = pooled_fit
    expected = classifier.predict_proba(pd.concat([X[:1].assign(site=site) for site in set(X["site"])]))[:, 1].mean()
    assert classifier.predict_proba(X[:1].assign(site="elsewhere"))[0, 1] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("values", [{"site": "Site 0003 "}, {"site": 3}, {"x0": "elsewhere"}])
def test_a_misspelled_or_unpooled_new_level_raises(pooled_fit, values):
    X, classifier = pooled_fit
    with pytest.raises(bc.DataError, match="did not occur in fit"):
        classifier.predict(X[:1].assign(**values))


@both_priors
def test_thousands_of_levels_need_no_dense_indicators(prior):
    X, y = datasets.make_site_data(60_000, 3000)
    assert measure_peak_megabytes(lambda: fit_classifier(X, y, prior=prior, inference="map").predict_proba(X)) < 60


@both_priors
@pytest.mark.long
def test_partitions_give_the_same_posterior_for_a_pooled_factor(prior):
    X, y = datasets.make_site_data(12_000, 12)
    data = dd.from_pandas(X.assign(y=y), npartitions=3)
    expected, actual = (
        fit_classifier(X, y, prior=prior).summary(),
        fit_classifier(data.drop(columns="y"), data["y"], prior=prior).summary(),
    )
    assert (np.abs(expected["estimate"] - actual["estimate"]) < 0.15 * expected["sd"]).all()


@both_priors
def test_a_column_with_an_explicit_prior_keeps_its_reference_level(prior):
    X, y = datasets.make_site_data(200, 12)
    summary = fit_classifier(X, y, prior=prior, priors={"x0[top]": (2, 0.01), "site": (0, 1)}).summary()
    assert_allclose(summary.loc["x0[top]", ["estimate", "sd"]], [2, 0.01], rtol=0.06)
    assert "sd(site)" not in summary.index


@pytest.fixture(scope="module")
def shrinkage_fit():
    """Return a fit and its data, with a separating feature and a pooled factor whose name needs escaping."""
    X, y = datasets.make_site_data(200, 12)
    X = X.rename(columns={"site": "ward/<b>"}).assign(sign=y + 0.1 * X["x2"].clip(-1, 1))
    return fit_classifier(X, y, prior="shrinkage"), X, y


@pytest.fixture(scope="module")
def shrinkage_report(shrinkage_fit, tmp_path_factory):
    classifier, X, y = shrinkage_fit
    path = tmp_path_factory.mktemp("report") / "page.html"
    bc.report(classifier, X[:100].assign(x1=0), y[:100], path)
    return path.read_text()


def test_summary_ends_with_the_scales(shrinkage_fit):
    assert list(shrinkage_fit[0].summary().index[-2:]) == ["prior_scale", "sd(ward/<b>)"]


def test_scales_have_escaped_variable_names(shrinkage_fit):
    classifier = shrinkage_fit[0]
    variable_names = set(classifier.idata_.posterior.data_vars) & set(classifier.model_.named_vars)
    assert {"prior_scale", "sd(ward%2F<b>)"} <= variable_names


def test_odds_ratios_omit_the_scales(shrinkage_fit):
    classifier = shrinkage_fit[0]
    assert classifier.odds_ratios().index.equals(classifier.summary().index[:-2])


def test_the_odds_ratio_plot_omits_the_scales(shrinkage_fit):
    classifier = shrinkage_fit[0]
    assert len(bc.plot_odds_ratios(classifier).get_yticks()) == len(classifier.term_coef_[0])


def test_prior_sensitivity_flags_a_separating_feature(shrinkage_fit):
    assert shrinkage_fit[0].prior_sensitivity().loc["sign", "diagnosis"] == "the data say little; the prior decides"


def test_the_report_escapes_the_name_of_a_scale(shrinkage_report):
    assert "sd(ward/&lt;b&gt;)" in shrinkage_report


def test_the_report_flags_a_separating_feature(shrinkage_report):
    assert re.search(r"For [^<]*&#39;sign&#39;, [^<]*the data say little; the prior decides\.", shrinkage_report)


# A refit moves the level means in the weak prior, which loo holds fixed. That matters in levels of five to seven rows.
@pytest.mark.parametrize(("prior", "row_count"), [("shrinkage", 60), ("weak", 48), ("weak", 120)])
def test_loo_agrees_with_refits(prior, row_count):
    X, y = datasets.make_site_data(row_count, 12)
    X = X.astype({"site": "category"})
    pointwise = fit_classifier(X, y, prior=prior, draws=5000).loo().pointwise  # at 1,000, a row's sd is up to 0.05
    refits = [
        fit_classifier(X.drop(row), np.delete(y, row), prior=prior).predict_log_proba(X[row : row + 1])[0, y[row]]
        for row in range(8)
    ]
    assert_allclose(pointwise[:8], refits, atol=0.08)


@pytest.mark.long
def test_no_hierarchical_prior_imports_pymc():
    code = (
        "import sys, bayesclf as bc\n"
        "for parameters in ({}, {'prior': 'shrinkage'}, {'prior': 'horseshoe'}, {'prior_scale': 'learn'}):\n"
        "    bc.LogisticRegression(random_state=0, **parameters).fit([[0], [1], [3], [4]], [0, 1, 0, 1]).summary()\n"
        "print(sorted({'pymc', 'pytensor', 'numba'} & set(sys.modules)))"
    )
    assert run_python(code).strip() == "[]"
