"""Simulated data sets with missing features, each with one named quantity whose true value is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesclf as bc


class MissingDataStudy(NamedTuple):
    """`simulate` maps a random generator to a table. `term` is the row of `summary` whose true value is `truth`."""

    simulate: Callable
    formula: str
    term: str
    truth: float
    estimator_class: type = bc.LogisticRegression

    def draw_sample(self, seed):
        return self.simulate(np.random.default_rng(seed))

    def fit(self, table, **params):
        return self.estimator_class(formula=self.formula, progress=False, **params).fit(table)

    def get_interval(self, clf):
        return clf.summary().loc[self.term, ["estimate", "lower", "upper"]].to_numpy(float)


def draw_labels(rng, log_odds):
    return (rng.random(len(log_odds)) < expit(log_odds)).astype(int)


def mask_columns(rng, table, **probabilities):
    """Make each named column missing with its probability, which is a number or one for each row."""
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < p) for name, p in probabilities.items()})


def simulate_text_confounder(rng, row_count=1500):
    z = rng.random(row_count) < 0.5
    table = pd.DataFrame({"e": 1 * (rng.random(row_count) < 0.2 + 0.6 * z), "z": np.where(z, "yes", "no")})
    return mask_columns(rng, table.assign(y=draw_labels(rng, -1 + 1.5 * z)), z=0.3)


def simulate_u_shaped_confounder(rng, row_count=1000):
    z = rng.normal(size=row_count)
    table = pd.DataFrame({"e": draw_labels(rng, -1.5 + 1.5 * z**2), "z": z, "y": draw_labels(rng, -1 + 0.8 * z**2)})
    return mask_columns(rng, table, z=0.3)


def simulate_interaction(rng, row_count=2000):
    x, is_b = rng.normal(size=row_count), rng.random(row_count) < 0.5
    y = draw_labels(rng, np.where(is_b, -1.5, 1.5) * x)
    return mask_columns(rng, pd.DataFrame({"x": x, "g": np.where(is_b, "b", "a"), "y": y}), x=np.where(y, 0.7, 0.1))


def simulate_group_level_feature(rng, group_count=50, group_size=25):
    group, z = np.arange(group_count).repeat(group_size), rng.normal(size=group_count)
    y = draw_labels(rng, (1.5 * z + 0.5 * rng.normal(size=group_count))[group])
    return pd.DataFrame({"g": group, "z": np.where(group < 0.4 * group_count, np.nan, z[group]), "y": y})


def simulate_duration(rng, row_count=400):
    start, duration = rng.uniform(0, 100, row_count), rng.uniform(1, 10, row_count)
    table = pd.DataFrame({"start": start, "end": start + duration, "y": draw_labels(rng, np.log(duration) - 1.5)})
    return mask_columns(rng, table, end=0.3)


def simulate_skewed_confounder(rng, row_count=600):
    """Return a lognormal confounder that is missing more often in exposed rows."""
    z = rng.lognormal(0, 0.8, row_count)
    e = draw_labels(rng, 0.8 * z - 1)
    table = pd.DataFrame({"e": e, "z": z, "y": draw_labels(rng, -1 + 0.5 * e + 0.5 * z)})
    return mask_columns(rng, table, z=np.where(e, 0.5, 0.15))


def simulate_three_incomplete_columns(rng, row_count=400):
    """Return a bounded, a count and a text column, which are missing by the label, by a column and by chance."""
    latent = rng.normal(size=(4, row_count)) + rng.normal(size=row_count)
    age, bounded, count = latent[0], expit(latent[1]), rng.poisson(np.exp(0.4 * latent[2]))
    level = np.array(list("abc"))[np.digitize(latent[3], [-0.7, 0.7])]
    y = draw_labels(rng, -1.5 + 0.4 * age + 2 * bounded + 0.2 * count + 0.6 * (level == "c"))
    table = pd.DataFrame({"age": age, "bounded": bounded, "count": count, "level": level, "y": y})
    return mask_columns(rng, table, bounded=np.where(y, 0.35, 0.1), count=0.4 * expit(age), level=0.15)


def simulate_correlated_columns(rng, row_count=400):
    """Return four columns with correlations of 0.6, of which three are missing more often in events."""
    X = rng.normal(size=(row_count, 4)) + 1.2 * rng.normal(size=(row_count, 1))
    y = draw_labels(rng, X @ [0.8, -0.5, 0, 0.3])
    probabilities = dict.fromkeys("abc", np.where(y, 0.3, 0.1))
    return mask_columns(rng, pd.DataFrame(X, columns=list("abcd")).assign(y=y), **probabilities)


def simulate_ordinal_labels(rng, row_count=500):
    """Return a confounder that is missing more often at the highest label."""
    z = rng.normal(size=row_count)
    e = draw_labels(rng, 1.2 * z)
    y = np.digitize(0.5 * e + z + rng.logistic(size=row_count), [-1, 0.3, 1.5])
    return mask_columns(rng, pd.DataFrame({"e": e, "z": z, "y": y}), z=np.where(y == 3, 0.55, 0.15))


def simulate_three_classes(rng, row_count=600):
    """Return a text confounder that is missing more often in one class."""
    level = rng.integers(3, size=row_count)
    x = rng.normal(level - 1.0)
    logits = np.column_stack([0 * x, 0.6 * x + (level == 1), -0.4 * x + 1.5 * (level == 2)])
    y = np.array(list("pqr"))[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    table = pd.DataFrame({"x": x, "level": np.array(list("abc"))[level], "y": y})
    return mask_columns(rng, table, level=np.where(y == "r", 0.5, 0.2))


def simulate_heteroscedastic_square(rng, row_count=600):
    """Return a column whose variance depends on the exposure, and which enters by its square."""
    e = rng.integers(2, size=row_count)
    z = rng.normal(0, 0.6 + 0.8 * e)
    y = draw_labels(rng, -1 + 0.4 * e + 0.3 * z + 0.5 * z**2)
    return mask_columns(rng, pd.DataFrame({"e": e, "z": z, "y": y}), z=np.where(y, 0.45, 0.2))


def simulate_validation_sample(rng, row_count=800):
    """Return a confounder that is measured in a random 7% of the rows."""
    z = rng.normal(size=row_count)
    e = draw_labels(rng, 1.2 * z)
    return mask_columns(rng, pd.DataFrame({"e": e, "z": z, "y": draw_labels(rng, -0.5 + 0.5 * e + z)}), z=0.93)


def simulate_repeated_measure(rng, row_count=1000, change_sd=0.2):
    """Return two incomplete columns, by default with a correlation of 0.98, whose difference determines the label."""
    pre, change = rng.normal(size=row_count), rng.normal(0, change_sd, row_count)
    table = pd.DataFrame({"pre": pre, "post": pre + change, "y": draw_labels(rng, change / change_sd)})
    return mask_columns(rng, table, pre=0.2, post=0.2)


def simulate_factor_confounder(rng, level_count=80, row_count=2000):
    """Return a many-level confounder of an exposure with no effect."""
    levels = rng.integers(level_count, size=row_count)
    log_odds = 1.5 * rng.normal(size=level_count)[levels]
    table = pd.DataFrame(
        {"g": pd.Categorical(levels), "e": draw_labels(rng, log_odds), "y": draw_labels(rng, log_odds)}
    )
    return mask_columns(rng, table, g=0.3)


DEVELOPMENT_STUDIES = {
    "yes/no confounder": MissingDataStudy(simulate_text_confounder, "y ~ e + z", "e", 0),
    "U-shaped confounder": MissingDataStudy(simulate_u_shaped_confounder, "y ~ e + z + I(z**2)", "e", 0),
    "interaction": MissingDataStudy(simulate_interaction, "y ~ x * g", "x:g[b]", -3),
    "log of a difference": MissingDataStudy(simulate_duration, "y ~ log(end - start)", "log(end - start)", 1),
    "group-level feature": MissingDataStudy(simulate_group_level_feature, "y ~ z + (1 | g)", "sd(1|g)", 0.5),
    "confounder 93% missing": MissingDataStudy(simulate_validation_sample, "y ~ e + z", "e", 0.5),
    "correlation of 0.98": MissingDataStudy(simulate_repeated_measure, "y ~ pre + post", "post", 5),
    "confounder with 80 levels": MissingDataStudy(simulate_factor_confounder, "y ~ e + g", "e", 0),
}
HELD_OUT_STUDIES = {
    "skewed confounder": MissingDataStudy(simulate_skewed_confounder, "y ~ e + z", "e", 0.5),
    "bounded, count and text": MissingDataStudy(simulate_three_incomplete_columns, "y ~ .", "age", 0.4),
    "three correlated columns": MissingDataStudy(simulate_correlated_columns, "y ~ .", "b", -0.5),
    "ordinal labels": MissingDataStudy(simulate_ordinal_labels, "y ~ e + z", "e", 0.5, bc.OrdinalRegression),
    # The slopes 0, 0.6 and -0.4 are reported with a sum of zero.
    "three classes": MissingDataStudy(simulate_three_classes, "y ~ x + level", ("r", "x"), -0.4 - 0.2 / 3),
    "heteroscedastic square": MissingDataStudy(simulate_heteroscedastic_square, "y ~ e + z + I(z**2)", "e", 0.4),
}
