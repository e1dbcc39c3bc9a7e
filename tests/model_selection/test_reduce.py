"""Projection-predictive selection by `reduce_model`."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.model_selection import cross_val_score

import bayesclf as bc

from ..benchmarks import projpred, selection
from ..helpers import make_noise_data, parametrize_study, render_report

pytestmark = [
    pytest.mark.filterwarnings("ignore:Pareto k is above"),
    pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning"),
]
PARAMS = {"inference": "laplace", "draws": 50, "random_state": 0}
FORMULA = "y ~ s(b) + a * f + log(`c d`**2) + (1 | g) + offset(e / 10)"
long = pytest.mark.long


@cache
def make_data(class_count=2, row_count=300):
    """Return rows whose labels depend on `a`, the square of `b`, and the groups `g`."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["a", "b", "c d", "e"])
    X = X.assign(f=rng.choice(list("uvw"), row_count), g=rng.choice(list("ABCDEF"), row_count))
    latent = 1.5 * X["a"] + 1.2 * (X["b"] ** 2 - 1) + 2.5 * X["g"].isin(list("ABC")) + rng.logistic(size=row_count)
    return X, np.digitize(latent, [1] if class_count == 2 else [0, 2])


@cache
def get_reduction():
    X, y = make_data()
    reference = bc.LogisticRegression(**PARAMS).fit(X, y)
    return reference, bc.reduce_model(reference, X, y)


@cache
def get_formula_reference():
    X, y = make_data()
    return bc.LogisticRegression(formula=FORMULA, **PARAMS).fit(data := X.assign(y=y)), data


def test_informative_columns_are_selected():
    reference, reduction = get_reduction()
    assert sorted(reduction.selected) == ["a", "g"]  # their deviances are nearly tied, so the seed decides the order
    assert reduction.path["term"].tolist()[:3] == ["", *reduction.selected]
    assert reduction.reference_elpd == pytest.approx(reference.loo(refit=False).elpd, abs=0.3)  # smoothing differs


def test_draws_minimise_the_divergence_from_the_reference():
    (X, y), (reference, _) = make_data(), get_reduction()
    reduced = bc.reduce_model(reference, X, y, size=1, keep="a", max_size=1).classifier
    targets = reference.fit_.compute_probability_draws(reference.encode(X), stride=50)[:, 1]
    actual = reduced.fit_.without_adjustments().compute_probability_draws(reduced.encode(X), stride=50)[:, 1]
    matrix = np.c_[np.ones(len(X)), X["a"]]
    for target, probabilities in zip(targets.T, actual.T, strict=True):
        optimum = minimize(lambda beta, t=target: np.logaddexp(0, matrix @ beta).sum() - t @ matrix @ beta, [0, 0])
        assert_allclose(probabilities, expit(matrix @ optimum.x), atol=1e-3)


@pytest.mark.parametrize(
    ("estimator", "class_count", "has_missing"),
    [
        (bc.LogisticRegression(link="cloglog", positive=0), 2, False),
        (bc.SoftmaxRegression(), 3, False),
        pytest.param(bc.OrdinalRegression(link="probit", order=[2, 1, 0]), 3, False, marks=long),
        pytest.param(bc.OrdinalRegression(formula="a * f + (1 | g) + offset(e / 10)"), 3, False, marks=long),
        pytest.param(bc.LogisticRegression(formula=FORMULA), 2, False, marks=long),
        pytest.param(bc.LogisticRegression(degree=2), 2, False, marks=long),
        pytest.param(bc.LogisticRegression(), 2, True, marks=long),
        pytest.param(bc.GAM(), 2, True, marks=long),
    ],
)
def test_projection_onto_all_terms_is_the_reference(estimator, class_count, has_missing):
    X, y = make_data(class_count)
    if not (formula := estimator.get_params().get("formula")):
        X = X[["a", "b", "f"]].mask(has_missing & (np.arange(len(X))[:, None] % 40 == [0, -1, 1]))
    reference = estimator.set_params(**PARAMS).fit(X, y)
    term_count = {None: 3, FORMULA: 6}.get(formula, 4)
    reduction = bc.reduce_model(reference, X, y, size=term_count)
    complete, reduced = X.dropna(), reduction.classifier
    actual = reduced.fit_.without_adjustments().compute_probability_draws(reduced.encode(complete))
    assert_allclose(actual, reference.fit_.compute_probability_draws(reference.encode(complete)), atol=2e-3)
    assert reduction.path["elpd"].iloc[-1] == pytest.approx(reduction.reference_elpd, abs=1.5)
    assert_allclose(reduced.predict_proba(X), reference.predict_proba(X), atol=0.1)


def test_left_out_row_does_not_inform_its_fold():
    """Refit the reference model and the projection without each row, and compare with the path."""
    X, y = (values[:60] for values in make_data())
    X, params = X[["a", "b", "e"]], {"prior": "normal", "draws": 250, "random_state": 0}
    reduction = bc.reduce_model(reference := bc.LogisticRegression(**params).fit(X, y), X, y, size=1, keep="a")
    draws, matrix = reference.fit_.compute_probability_draws(reference.encode(X))[:, 1], np.c_[np.ones(60), X["a"]]
    expected = []
    for row in range(len(X)):
        ratios, others = 1 / np.abs(1 - y[row] - draws[row]), np.delete(matrix, row, axis=0)
        target = np.delete(draws @ ratios / ratios.sum(), row)
        beta = minimize(lambda b, t=target, m=others: np.logaddexp(0, m @ b).sum() - t @ m @ b, [0, 0]).x
        expected.append(np.log(np.abs(1 - y[row] - expit(matrix[row] @ beta))))
    assert_allclose(reduction.classifier.loo().pointwise, expected, atol=0.04)


def test_formula_terms_respect_marginality():
    reference, data = get_formula_reference()
    reduction = bc.reduce_model(reference, data)
    order = reduction.path["term"].tolist()
    assert order.index("a:f") > max(order.index("a"), order.index("f"))
    assert reduction.classifier.formula == "y ~ s(b) + a + (1 | g) + offset(e / 10)"
    assert reduction.classifier.predict(data[["a", "b", "g", "e"]].assign(g="new")).shape == (len(data),)


def test_keep_adds_margins_and_counts_in_size():
    reference, data = get_formula_reference()
    reduction = bc.reduce_model(reference, data, size=4, keep=["a : f", "c d"], max_size=4)
    assert reduction.classifier.formula == "y ~ a + f + log(`c d`**2) + a:f + offset(e / 10)"
    assert reduction.path.index.tolist() == [4]


def test_interaction_without_main_effects_is_found():
    X, _ = make_noise_data(300, 6)
    y = 3 * X[:, 4] * X[:, 5] + np.random.default_rng(1).logistic(size=300) > 0
    X = pd.DataFrame(X, columns=list("abcdef"))
    reference = bc.LogisticRegression(formula="a + b + c + d + e * f", **PARAMS).fit(X, y)
    assert set(bc.reduce_model(reference, X, y).selected) == {"e", "f", "e:f"}


def test_exposure_and_priors_apply_to_an_array():
    X, y = make_data()
    X = X[["b", "e", "a"]].to_numpy()
    reference = bc.LogisticRegression(exposure=1, priors={0: (0, 1), 2: (0, 3)}, **PARAMS).fit(X, y)
    reduction = bc.reduce_model(reference, X, y)
    assert reduction.selected == [1, 2]
    assert_allclose(reduction.classifier.predict_proba(X), reduction.classifier.predict_proba(X[:, 1:]))


def test_sparse_matrix_equals_its_array():
    X, y = make_data()
    X = X[["b", "a", "e"]].clip(0).to_numpy()
    reference, matrix = bc.LogisticRegression(**PARAMS).fit(X, y), sparse.csr_array(X)
    actual, expected = (bc.reduce_model(reference, values, y).classifier for values in (matrix, X))
    assert_allclose(actual.predict_proba(matrix), expected.predict_proba(X))


def test_counts_equal_repeated_rows():
    X, y = make_data()
    X, counts = X[["a", "b", "e"]], 1 + np.arange(len(X)) % 3
    repeated = X.loc[X.index.repeat(counts)], y.repeat(counts)
    reference = bc.LogisticRegression(prior="normal", **PARAMS).fit(X, y, counts)
    actual = bc.reduce_model(reference, X, y, sample_weight=counts)
    pd.testing.assert_frame_equal(actual.path, bc.reduce_model(reference, *repeated).path, atol=0.01)


@pytest.mark.parametrize("estimator_class", [bc.LogisticRegression, pytest.param(bc.GAM, marks=long)])
def test_empty_selection_predicts_the_class_proportions(estimator_class):
    X, y = make_noise_data(100, 3, seed=1)
    reduction = bc.reduce_model(estimator_class(**PARAMS).fit(X, y), X, y)
    assert reduction.selected == []
    assert_allclose(logit(reduction.classifier.predict_proba(X)), 0, atol=0.1)


def test_loo_is_the_cross_validated_search():
    reference, reduction = get_reduction()
    table = bc.compare({"all": reference, "reduced": reduction.classifier})
    assert table.loc["reduced", "elpd"] == pytest.approx(reduction.path.loc[2, "elpd"])


def test_cross_validation_by_scikit_learn_warns():
    X, y = make_data()
    with pytest.warns(bc.ReliabilityWarning, match="does not repeat the selection"):
        cross_val_score(get_reduction()[1].classifier, X[["a", "g"]], y, cv=2)


def test_evaluate_repeats_the_reduction():
    X, y = make_noise_data(80, 10)

    def reduce_rows(rows):
        return bc.reduce_model(bc.LogisticRegression(**PARAMS).fit(X[rows], y[rows]), X[rows], y[rows], 2, max_size=2)

    train, test = np.arange(40), np.arange(40, 80)
    reduction, fold_reduction = reduce_rows(slice(None)), reduce_rows(train)
    assert set(reduction.selected) != set(fold_reduction.selected)
    actual = bc.evaluate(reduction.classifier, X, y, cv=[(train, test)]).data.scores
    assert_allclose(actual, fold_reduction.classifier.predict_proba(X[test]))


@long
@pytest.mark.parametrize("estimator", [bc.GAM(**PARAMS), bc.LogisticRegression(formula=FORMULA, **PARAMS)])
def test_reduced_classifier_is_saved_and_reported(estimator, tmp_path):
    X, y = make_data()
    reduced = bc.reduce_model(estimator.fit(X, y), X, y, size=3, max_size=3).classifier
    bc.save(reduced, tmp_path / "fit.nc")
    loaded = bc.load(tmp_path / "fit.nc")
    assert loaded.fit_.pointwise is None  # it depends on single training rows
    pd.testing.assert_frame_equal(loaded.summary(), reduced.summary())
    assert_allclose(loaded.predict_proba(X[reduced.feature_names_in_]), reduced.predict_proba(X))
    assert bc.effects(loaded, X).loc["a", "lower"].min() > 0
    _, page = render_report(loaded, X, y, tmp_path, cv=2)
    assert "projection-predictive selection" in page
    assert "selection was repeated inside each fold" in page


def test_exported_equation_needs_only_the_selected_columns():
    reduced, namespace = get_reduction()[1].classifier, {}
    exec(bc.export_equation(reduced, "python"), namespace)
    X = make_data()[0][["a", "g"]]
    assert_allclose(namespace["predict_proba"](X), reduced.predict_proba(X), atol=0.03)  # at the mean of the draws


def test_plot_shows_the_path():
    reduction = get_reduction()[1]
    assert_allclose(reduction.plot().containers[0].lines[0].get_ydata().astype(float), reduction.path["elpd_diff"])
    assert "Selected: {!r}, {!r}.".format(*reduction.selected) in str(reduction)


@pytest.mark.parametrize("use", [lambda c: c.model_, lambda c: c.describe_priors(), lambda c: c.prior_sensitivity()])
def test_projection_has_no_prior(use):
    with pytest.raises(bc.UnavailableError, match="reference classifier"):
        use(get_reduction()[1].classifier)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": -1}, "size=-1"),
        ({"size": 7}, "size=7 exceeds the 6 term"),
        ({"size": 3, "max_size": 2}, "size=3 exceeds max_size=2"),
        ({"size": 1, "keep": ["a", "b"]}, "size=1 is below the 2 term"),
        ({"keep": "z"}, "keep has 'z'"),
        ({"sample_weight": np.full(300, 2)}, "differ from the data"),
        ({"y": make_data()[1][::-1]}, "differ from the data"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    X, y = make_data()
    with pytest.raises(ValueError, match=message):
        bc.reduce_model(get_reduction()[0], **{"X": X, "y": y} | arguments)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bc.LDA(), "not a LDA"),
        (bc.LogisticRegression(inference="map"), "needs a posterior"),
        (bc.LogisticRegression(formula="0 + f + a", **PARAMS), "needs an intercept"),
        (bc.LogisticRegression(design=bc.SurveyDesign(clusters="g"), formula="a", **PARAMS), "not valid with design"),
    ],
)
def test_unsupported_reference_raises(estimator, message):
    X, y = make_data()
    with pytest.raises(bc.UnavailableError, match=message):
        bc.reduce_model(estimator.fit(X, y), X, y)


def test_selected_reference_raises():
    with pytest.raises(bc.UnavailableError, match="Pass the classifier with all terms"):
        bc.reduce_model(get_reduction()[1].classifier, *make_data())


@long
def compute_paths(name):
    """Return the paths of `reduce_model` and of projpred."""
    expected = json.loads(projpred.EXPECTED_PATH.read_text())["tables"][name]
    return bc.reduce_model(*projpred.fit_reference(name)).path, expected


@pytest.mark.parametrize("name", ["MASS::Pima.tr", "boot::urine"])
def test_path_agrees_with_projpred(name):
    path, expected = compute_paths(name)
    assert path["term"].tolist()[1:] == expected["terms"]
    assert (np.abs(path["elpd"] - expected["elpd"]) < np.divide(expected["se"], 2)).all()
    assert_allclose(path["se"], expected["se"], rtol=0.05)


def test_path_with_tied_terms_has_the_same_best_submodel_as_projpred():
    """The first terms differ in deviance by 0.1, and their order depends on projpred's clustering of the draws."""
    path, expected = compute_paths("MASS::birthwt")
    size = np.argmax(expected["elpd"])
    assert path["elpd"].argmax() == size
    assert set(path["term"].iloc[1 : size + 1]) == set(expected["terms"][:size])
    assert_allclose(path["elpd"].iloc[size:], expected["elpd"][size:], atol=0.5)


@parametrize_study(5, 100)
@pytest.mark.parametrize("has_signal", [False, True])
def test_selection_recovers_the_true_columns(has_signal, repeats):
    margin = 2 * 0.3 * (repeats**-0.5 - 0.1)  # by which two binomial standard errors exceed those of the full study
    assert selection.simulate("reduce_model", repeats, has_signal=has_signal)["success rate"] >= 0.9 - margin


@parametrize_study(5, 50)
@pytest.mark.parametrize("method", ["reduce_model, size=5", "stepwise, AIC, classical"])
def test_intervals_of_selected_noise_columns_cover_zero(method, repeats):
    result = selection.simulate(method, repeats, has_signal=False)
    assert result["noise coverage"] >= 0.9 > result["naive noise coverage"]
