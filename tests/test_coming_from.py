"""Each equivalence with scikit-learn and Bambi that the manual states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import discriminant_analysis, linear_model, metrics, naive_bayes, neighbors

import bayesclf as bc

from . import datasets
from .helpers import make_gaussian_data, make_sklearn_logistic


def make_numeric_frame(classes=3, rows=3000):
    X, y = datasets.make_numeric_data(rows, 3, classes)
    return pd.DataFrame(X, columns=list("abc")), y


def assert_same_probabilities(estimator, peer, X, y, tolerance, X_estimator=None):
    X_estimator = X if X_estimator is None else X_estimator
    assert_allclose(
        estimator.fit(X_estimator, y).predict_proba(X_estimator), peer.fit(X, y).predict_proba(X), atol=tolerance
    )


@pytest.mark.parametrize(("classes", "sd"), [(2, 1), (3, 2**0.5)])
def test_map_matches_sklearn_default_penalty(classes, sd):
    estimator = bc.LogisticRegression(inference="map", priors=dict.fromkeys("abc", (0, sd)) | {"intercept": (0, 1e4)})
    X, y = make_numeric_frame(classes, 150)
    assert_same_probabilities(
        estimator, linear_model.LogisticRegression(tol=1e-10), X.assign(c=1.0 * (X["c"] > 0.8)), y, 1e-6
    )


@pytest.mark.parametrize(
    ("estimator", "peer", "tolerance"),
    [
        (bc.LogisticRegression(inference="classical"), make_sklearn_logistic(tol=1e-10), 1e-5),
        (bc.LogisticRegression(inference="map"), linear_model.LogisticRegressionCV(scoring="neg_log_loss"), 0.02),
        (
            bc.LDA(class_prior={0: 0.5, 1: 0.3, 2: 0.2}),
            discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto", priors=[0.5, 0.3, 0.2]),
            0.03,  # each chooses its shrinkage in its own way
        ),
        (bc.LDA(inference="classical"), discriminant_analysis.LinearDiscriminantAnalysis(), 2e-3),
        (bc.QDA(inference="classical"), discriminant_analysis.QuadraticDiscriminantAnalysis(), 2e-3),
        (bc.NaiveBayes(inference="classical"), naive_bayes.GaussianNB(), 2e-3),
        (bc.KNN(n_neighbors=5, scale=False, inference="classical"), neighbors.KNeighborsClassifier(5), 1e-9),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_match_sklearn(estimator, peer, tolerance):
    assert_same_probabilities(estimator, peer, *make_numeric_frame(), tolerance)


def test_discrete_naive_bayes_matches_sklearn():
    X, y = make_numeric_frame(rows=100)
    class_prior, flags, codes = (np.bincount(y) + 1) / 103, (X > 0).astype(int), X.clip(-1, 1).round().astype(int) + 1
    assert_same_probabilities(bc.NaiveBayes(), naive_bayes.BernoulliNB(class_prior=class_prior), flags, y, 1e-9)
    peer = naive_bayes.CategoricalNB(class_prior=class_prior)
    assert_same_probabilities(bc.NaiveBayes(), peer, codes, y, 1e-9, codes.astype("category"))


def test_multinomial_naive_bayes_matches_sklearn_with_smoothed_class_counts():
    X, y = np.random.default_rng(0).poisson(1, (60, 8)), np.repeat([0, 1], [45, 15])
    estimator = bc.NaiveBayes(distribution="multinomial", pseudo_count=0.5, inference="map")
    assert_same_probabilities(
        estimator, naive_bayes.MultinomialNB(alpha=0.5, class_prior=[46 / 62, 16 / 62]), X, y, 1e-9
    )


def test_costs_match_sklearn_class_weights():
    X, y = make_numeric_frame(2)
    peer = make_sklearn_logistic(class_weight={0: 1, 1: 4}).fit(X, y).predict(X)
    assert (bc.LogisticRegression(inference="map").fit(X, y).predict(X, costs={1: 4}) == peer).mean() > 0.98


def fit_bambi(formula, data, family, **settings):
    import bambi

    model = bambi.Model(formula, data, family=family, **settings)
    idata = model.fit(500, chains=2, random_seed=0, progressbar=False, inference_method="nutpie")
    return model, idata, model.predict(idata, data=data, inplace=False).posterior["p"]


def assert_same_draws(clf, data, expected, tolerance):
    actual = clf.predict_proba_draws(data).to_numpy()
    actual, expected = actual if expected.ndim == 4 else actual[..., 1], expected.to_numpy()
    assert_allclose(actual.mean((0, 1)), expected.mean((0, 1)), atol=tolerance)
    assert np.median(actual.std((0, 1)) / expected.std((0, 1))) == pytest.approx(1, abs=0.12)


@pytest.mark.long
def test_explicit_prior_matches_bambi():
    import bambi

    X, y = make_gaussian_data(400)
    data = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.where(y, "yes", "no")})
    priors = {"a": bambi.Prior("Normal", mu=1, sigma=0.1)}
    model, idata, p = fit_bambi("y['yes'] ~ a + b", data, "bernoulli", priors=priors)
    clf = bc.LogisticRegression(formula="y ~ a + b", prior="normal", priors={"a": (1, 0.1)}, random_state=0).fit(data)
    assert_same_draws(clf, data, p, 0.01)
    assert float(clf.idata_.posterior["coef"].sel(term="a").mean()) == pytest.approx(
        float(idata.posterior["a"].mean()), 0.01
    )
    assert type(clf.model_) is type(model.backend.model)
    result = bc.evaluate_scores(data["y"], p, positive="yes")
    assert result.auc.estimate == pytest.approx(metrics.roc_auc_score(y, p.mean(["chain", "draw"])))


@pytest.mark.long
def test_group_effects_match_bambi():
    X, y = datasets.make_site_data(1000, 20)
    data = X.assign(y=y)
    clf = bc.LogisticRegression(formula="y ~ x1 + (1 | site) + (0 + x1 | site)", prior="normal", random_state=0).fit(
        data
    )
    assert_same_draws(clf, data, fit_bambi("y ~ x1 + (x1 | site)", data, "bernoulli")[2], 0.04)


@pytest.mark.parametrize(
    ("family", "estimator_class"), [("cumulative", bc.OrdinalRegression), ("categorical", bc.SoftmaxRegression)]
)
@pytest.mark.long
def test_multiclass_family_matches_bambi(family, estimator_class):
    X, y = make_numeric_frame(rows=600)
    data = X.assign(y=pd.Categorical(y, ordered=True))
    clf = estimator_class(formula="y ~ a + b", prior="normal", random_state=0).fit(data)
    assert_same_draws(clf, data, fit_bambi("y ~ a + b", data, family)[2], 0.02)
