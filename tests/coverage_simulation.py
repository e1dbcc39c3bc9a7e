"""Populations in which each classifier's model is true, and the simulated coverage of its intervals."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn import metrics

import bayesclf as bc

LOG_ODDS_STD = 1.5  # the standard deviation of the log-odds, for a spread or a lone signal
GENERATIVE_CLASSIFIERS = (bc.LDA, bc.QDA, bc.NaiveBayes)


@dataclass(frozen=True)
class TrueModel:
    estimator_class: type
    columns: int
    signal: str  # "none", "spread", "lone", or "uneven": spread, in classes whose standard deviations differ
    seed: int
    correlation: float = 0.0  # of neighbouring columns, within a class

    @cached_property
    def coef(self):
        if self.signal in ("spread", "uneven"):
            return np.random.default_rng(self.seed).normal(0, LOG_ODDS_STD / self.columns**0.5, self.columns)
        return LOG_ODDS_STD * (self.signal == "lone") * np.eye(self.columns)[0]

    @cached_property
    def class_distributions(self):
        """The distribution of the features in each class."""
        indices = np.arange(self.columns)
        covariance = self.correlation ** np.abs(indices - indices[:, None])
        sd = np.ones(self.columns)
        if self.signal == "uneven":
            sd = np.exp(np.random.default_rng([self.seed, 1]).normal(0, 0.25, self.columns))
        mean_difference = covariance @ self.coef
        return [
            stats.multivariate_normal(-mean_difference / 2, covariance),
            stats.multivariate_normal(mean_difference / 2, covariance * np.outer(sd, sd)),
        ]

    @property
    def linear_probability_slopes(self):
        """The linear probability model's slopes, on columns of -1 and 1: as steep as probabilities allow."""
        return 0.4 * self.coef / max(np.abs(self.coef).sum(), 1)

    def predict_proba(self, X):
        if self.estimator_class in GENERATIVE_CLASSIFIERS:
            return special.softmax([normal.logpdf(X) for normal in self.class_distributions], axis=0).T
        if self.estimator_class is bc.LinearProbability:
            return 0.5 + np.outer(X @ self.linear_probability_slopes, [-1, 1])
        return special.softmax(np.outer(X @ self.coef, self.class_multipliers), axis=1)

    @property
    def class_multipliers(self):
        return np.array([-0.5, 0, 0.5] if self.estimator_class is bc.SoftmaxRegression else [-0.5, 0.5])

    def sample(self, rows, rng):
        if self.estimator_class in GENERATIVE_CLASSIFIERS:
            y = rng.integers(2, size=rows)
            return np.choose(y[:, None], [normal.rvs(rows, rng) for normal in self.class_distributions]), y
        X = rng.standard_normal((rows, self.columns))
        X = np.sign(X) if self.estimator_class in (bc.ContingencyTable, bc.LinearProbability) else X
        return X, (rng.random((rows, 1)) > self.predict_proba(X).cumsum(1)).sum(1)

    def get_parameters(self, clf):
        """Return the true value of each row of `summary`, and the index of the first column's effect."""
        if self.estimator_class is bc.LogisticRegression:
            return np.r_[0, self.coef], 1
        if self.estimator_class is bc.SoftmaxRegression:
            return np.outer(self.class_multipliers, np.r_[0, self.coef]).ravel(), 1
        if self.estimator_class is bc.LinearProbability:
            return np.r_[0.5, self.linear_probability_slopes], 1
        if self.estimator_class is bc.ContingencyTable:
            combinations = clf.joint_.index.to_frame().to_numpy(float)
            return np.vstack([self.predict_proba(combinations), [np.nan, np.nan]]).T.ravel(), None
        means, sds = (
            [normal.mean for normal in self.class_distributions],
            [normal.cov.diagonal() ** 0.5 for normal in self.class_distributions],
        )
        if self.estimator_class is bc.LDA:
            return np.r_[0, self.coef, 0.5, 0.5, *means, sds[0]], 1
        return np.r_[0.5, 0.5, *means, *sds], 2


def _measure_coverage(true_values, lower, upper):
    is_defined = ~np.isnan(true_values)
    return np.mean(((lower - 1e-12 <= true_values) & (true_values <= upper + 1e-12))[is_defined]), np.median(
        (upper - lower)[is_defined]
    )


def _repeat_trial(run_trial, repeats):
    """Return the mean of each coverage, and the median of each width."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        table = pd.DataFrame([run_trial(seed, np.random.default_rng([seed, 2])) for seed in range(repeats)])
    return pd.Series({name: column.median() if "width" in name else column.mean() for name, column in table.items()})


def draw_weighted_sample(true_model, rows, weights, rng):
    """Draw rows with unequal probabilities, according to the design `weights`, and inverse-probability weights."""
    if weights is None:
        return *true_model.sample(rows, rng), None
    X, y = true_model.sample(20 * rows, rng)
    selection_probability = {
        "survey": rng.lognormal(0, 0.6, len(y)),
        "balancing": np.where(y == 0, 1, 0.2),
        "informative": np.where((y == 0) == (X[:, 0] > 0), 1, 0.25),
    }[weights]
    selected_rows = np.flatnonzero(rng.random(len(y)) < selection_probability * rows / selection_probability.sum())
    return X[selected_rows], y[selected_rows], 2000.5 / selection_probability[selected_rows]


def simulate_fit_coverage(estimator_class, rows, columns, signal, repeats, weights=None, correlation=0.0):
    """Return the coverage and width of `summary`, of the first column's effect, and of `predict_interval`."""

    def run_trial(seed, rng):
        true_model = TrueModel(estimator_class, columns, signal, seed, correlation)
        clf = estimator_class(draws=500, chains=2, random_state=seed).fit(
            *draw_weighted_sample(true_model, rows, weights, rng)
        )
        new_X, results = true_model.sample(50, rng)[0], {}
        if estimator_class is not bc.KNN:  # whose k and beta have no true value
            values, effect_index = true_model.get_parameters(clf)
            table = clf.fit_.summary_draws[..., : len(values)]  # `summary`, without its diagnostics or any scale
            limits = np.quantile(table, [0.025, 0.975], axis=(0, 1))
            results["summary"], results["summary width"] = _measure_coverage(values, *limits)
            if effect_index is not None:
                results["first effect"], results["effect width"] = _measure_coverage(
                    values[[effect_index]], *limits[:, [effect_index]]
                )
        results["probability"], results["probability width"] = _measure_coverage(
            true_model.predict_proba(new_X), *clf.predict_interval(new_X)
        )
        return results

    return _repeat_trial(run_trial, repeats)


def simulate_evaluation_coverage(clf, rows, columns, signal, repeats, weights=None, **options):
    """Return the coverage of `evaluate` for the population metrics: with `cv`, those of the fit to all rows."""

    def run_trial(seed, rng):
        true_model = TrueModel(bc.LDA, columns, signal, seed)
        X, y, weight = draw_weighted_sample(true_model, rows, weights, rng)
        fitted = clf.set_params(random_state=seed).fit(X, y, weight)
        if "cv" not in options:
            X, y, weight = draw_weighted_sample(true_model, rows, weights, rng)
        result = bc.evaluate(fitted, X, y, sample_weight=weight, random_state=seed, **options)
        X, y = true_model.sample(10_000, rng)
        if options.get("uncertainty") == "both":
            draw = fitted.idata_.posterior.isel(chain=0, draw=-1)
            probabilities = special.expit(X @ draw["coef"].to_numpy() + draw["intercept"].item())
        else:
            probabilities = fitted.predict_proba(X)[:, 1]
        true_values = {
            "auc": metrics.roc_auc_score(y, probabilities),
            "log_loss": metrics.log_loss(y, probabilities),
            "brier": metrics.brier_score_loss(y, probabilities),
            "accuracy": np.mean((probabilities >= 0.5) == y),
        }
        results = {}
        for name, value in true_values.items():
            limits = getattr(result, name)
            results[name], results[f"{name} width"] = (
                float(limits.lower <= value <= limits.upper),
                limits.upper - limits.lower,
            )
        return results

    return _repeat_trial(run_trial, repeats)


CURVES = {
    "straight": (lambda rng, rows: rng.normal(size=rows), lambda x: 0.8 * x),
    "wave": (lambda rng, rows: rng.uniform(0, 3 * np.pi, rows), np.sin),
    "log of a skewed column": (lambda rng, rows: rng.lognormal(0, 1.5, rows), lambda x: 0.7 * np.log(x)),
    "hump in a tied count": (
        lambda rng, rows: rng.poisson(rng.exponential(2, rows)),
        lambda x: 1.5 * np.exp(-((x - 3) ** 2) / 8),
    ),
}


def simulate_curve_coverage(shape, rows, repeats):
    """Return the mean coverage of a smooth's pointwise band along the true curve."""

    def run_trial(seed, rng):
        (sample_x, curve), clf = (
            CURVES[shape],
            bc.LogisticRegression(formula="y ~ s(x)", outliers="keep", random_state=seed),
        )
        x = sample_x(rng, rows)
        table = clf.fit(pd.DataFrame({"x": x, "y": curve(x) + rng.logistic(size=rows) > 0})).smooths()
        true_values = curve(table.index.get_level_values("x").to_numpy(float))
        coverage_and_width = _measure_coverage(
            true_values - true_values.mean(), table["lower"].to_numpy(), table["upper"].to_numpy()
        )
        return dict(zip(["curve", "curve width"], coverage_and_width, strict=True))

    return _repeat_trial(run_trial, repeats)


def simulate_group_coverage(groups, size, model, repeats):
    """Return the coverage of the coefficients (one is group-level), the standard deviations and the group effects."""

    def run_trial(seed, rng):
        g, has_slopes = np.repeat(np.arange(groups), size), model == "slopes"
        table = pd.DataFrame({"g": g, "x": rng.standard_normal(len(g)), "trait": rng.standard_normal(groups)[g]})
        sds, coef = rng.uniform(0.3, 1.5, 2) * [1, 0.6], rng.normal(0, 0.6, 2)
        effects = sds * rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], groups)
        latent = table[["x", "trait"]] @ coef + effects[g, 0] + has_slopes * effects[g, 1] * table["x"]
        y = np.digitize(latent + rng.logistic(size=len(g)), [-1.5, 0, 1] if model == "ordinal" else [0])
        estimator_class = bc.OrdinalRegression if model == "ordinal" else bc.LogisticRegression
        clf = estimator_class(
            formula=f"x + trait + ({'x' if has_slopes else 1} | g)", draws=500, random_state=seed
        ).fit(table, y)
        summary, effect_count, results = clf.summary(), 1 + has_slopes, {}
        for name, true_values, limits in [
            ("coefficients", coef, summary.loc[["x", "trait"]]),
            ("sds", sds[:effect_count], summary.filter(like="sd(", axis=0)),
            ("effects", effects[:, :effect_count].T.ravel(), clf.group_effects()),
        ]:
            results[name], results[f"{name} width"] = _measure_coverage(
                true_values, limits["lower"].to_numpy(), limits["upper"].to_numpy()
            )
        return results

    return _repeat_trial(run_trial, repeats)


MECHANISMS = ("by chance", "by a column", "by the label")


def simulate_missing_data(rows, columns, mechanism, seed):
    """Return correlated columns, of which the first is 30% missing; labels; and the true coefficients."""
    rng, true_values = np.random.default_rng([seed, 17]), np.array([0.8, -0.6, 0.4])
    covariance = np.full((3, 3), 0.5) + 0.5 * np.eye(3)
    X = rng.multivariate_normal(np.zeros(3), covariance, rows)
    X[:, 0] = {"skewed": np.exp(0.7 * X[:, 0]) - 1, "binary": X[:, 0] > 0.5}.get(columns, X[:, 0])
    y = X @ true_values - 0.5 + rng.logistic(size=rows) > 0
    if columns == "classes":  # the model of LDA
        y = rng.random(rows) < 0.4
        X += np.outer(y, covariance @ true_values)
    selection_probability = {"by a column": np.where(X[:, 1] > 0, 0.5, 0.1), "by the label": np.where(y, 0.55, 0.13)}
    X[rng.random(rows) < selection_probability.get(mechanism, 0.3), 0] = np.nan
    return pd.DataFrame(X, columns=["incomplete", "b", "c"]), y, true_values


def simulate_missing_confounder(row_count, seed):
    """Return an `exposure` with no effect and its confounder `z`, which is 30% missing completely at random."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=row_count)
    X = pd.DataFrame({"exposure": (rng.random(row_count) < special.expit(1.5 * z)).astype(int), "z": z})
    y = (rng.random(row_count) < special.expit(1.2 * z)).astype(int)
    X.loc[rng.random(row_count) < 0.3, "z"] = np.nan
    return X, y
