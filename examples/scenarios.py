"""Six simulated problems that show when each classifier wins: mean test log-loss over 20 training sets."""

import numpy as np
import pandas as pd

import bayesclf as bc

rng = np.random.default_rng(0)


def correlated_normals(rows):
    """Simulate normal classes with one covariance, which is LDA's assumption."""
    y = np.arange(rows) % 2
    return rng.multivariate_normal(np.zeros(6), 0.7 + 0.3 * np.eye(6), rows) + np.outer(y, [0.9, 0, 0, 0, 0, 0]), y


def skewed_columns(rows):
    """Linear log-odds in columns that are far from normal: logistic regression assumes nothing of them."""
    X = rng.lognormal(size=(rows, 2))
    return X, 2 * X[:, 0] - 2 * X[:, 1] + rng.logistic(size=rows) > 0


def opposite_correlations(rows):
    """Simulate normal classes with different covariances, whose quadratic boundary suits QDA."""
    y, (a, b) = np.arange(rows) % 2, rng.standard_normal((2, rows))
    return np.c_[a, np.where(y, 0.7, -0.7) * a + 0.7 * b] + 0.5 * y[:, None], y


def many_independent_columns(rows):
    """Independent columns that differ in spread, with too few rows for a covariance: naive Bayes."""
    y = np.arange(rows) % 2
    return rng.normal(0.2 * y[:, None], np.where(y[:, None] == np.arange(30) % 2, 1.3, 1), (rows, 30)), y


def chequerboard(rows):
    """Simulate a boundary that is neither linear nor quadratic, which suits KNN."""
    X = rng.uniform(0, 3, (rows, 2))
    return X, (X.astype(int).sum(1) % 2 == 1) ^ (rng.random(rows) < 0.05)


def ring_in_skewed_columns(rows):
    """Quadratic log-odds in columns that are not normal: logistic regression with degree=2."""
    X = rng.exponential(size=(rows, 2))
    return X, 3 - 3 * ((X - 1) ** 2).sum(1) + rng.logistic(size=rows) > 0


scenarios = {
    correlated_normals: 40,
    skewed_columns: 150,
    opposite_correlations: 60,
    many_independent_columns: 80,
    chequerboard: 400,
    ring_in_skewed_columns: 200,
}
classifiers = {  # the regressions get a fixed prior, to show what the assumptions alone are worth
    "logistic": bc.LogisticRegression(prior="normal", inference="map"),
    "logistic, degree 2": bc.LogisticRegression(prior="normal", inference="map", degree=2),
    "LDA": bc.LDA(),
    "QDA": bc.QDA(),
    "naive Bayes": bc.NaiveBayes(),
    "KNN": bc.KNN(),
}


def compute_losses(simulate, rows):
    """Return each classifier's test log-loss after a fit to `rows` simulated rows."""
    train, test = simulate(rows), simulate(1000)
    return {name: bc.evaluate(clf.fit(*train), *test).log_loss.estimate for name, clf in classifiers.items()}


table = pd.DataFrame(
    {
        simulate.__name__.replace("_", " "): pd.DataFrame([compute_losses(simulate, rows) for _ in range(20)]).mean()
        for simulate, rows in scenarios.items()
    }
).T
print(table.round(3).assign(winner=table.idxmin(axis=1)).to_string())
