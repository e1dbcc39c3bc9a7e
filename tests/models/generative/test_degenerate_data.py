"""The generative classifiers on data whose sample covariance is singular."""

import numpy as np
import pytest

import bayesclf as bc

DEGENERATE_DATA = {
    "collinear": (np.arange(12.0)[:, None] * [1, 2, -1], [0] * 6 + [1] * 6),
    "wide": (np.random.default_rng(0).normal(np.arange(8)[:, None] // 4 * 2, 1, (8, 40)), [0] * 4 + [1] * 4),
    "constant within a class": (np.array([[5.0], [5], [5], [8], [9], [11]]), [0, 0, 0, 1, 1, 1]),
    "one-row class": (np.array([[0.0, 1], [1, 0], [0.5, 0.4], [0.2, 0.9], [9, 9]]), [0, 0, 0, 0, 1]),
}


@pytest.mark.parametrize("inference", ["auto", "map"])
@pytest.mark.parametrize("name", DEGENERATE_DATA)
@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA, bc.NaiveBayes])
def test_prior_gives_a_finite_and_correct_fit(estimator_class, name, inference):
    X, y = DEGENERATE_DATA[name]
    clf = estimator_class(inference=inference, draws=100).fit(X, y)
    assert np.isfinite(clf.predict_log_proba(X)).all()
    assert np.isfinite(clf.summary()["estimate"]).all()
    assert clf.predict(X).tolist() == y


@pytest.mark.parametrize("name", DEGENERATE_DATA)
def test_classical_qda_error_names_the_singular_class(name):
    with pytest.raises(bc.DataError, match=r"no classical estimate.*class [01].*inference='auto'"):
        bc.QDA(inference="classical").fit(*DEGENERATE_DATA[name])
