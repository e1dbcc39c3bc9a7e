"""Fixtures that the tests of evaluation share. No test may modify them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from .. import datasets
from .helpers import make_classical_regression


@pytest.fixture(scope="package")
def grouped_table():
    """Return 200 rows in 10 groups `g`, with the label `y` and the counts `died` and `lived`."""
    rng = np.random.default_rng(0)
    group, (x, z) = np.arange(200) % 10, rng.normal(size=(2, 200))
    died = rng.binomial(10, expit(x - 1.5))
    y = (rng.random(200) < expit(x + 2 * rng.normal(size=10)[group])).astype(int)
    return pd.DataFrame({"g": [f"g{code}" for code in group], "x": x, "z": z, "y": y, "died": died, "lived": 10 - died})


@pytest.fixture(scope="package")
def pima_classifier():
    """Return the equivalent of `glm(type ~ .)` on R's Pima.tr."""
    return make_classical_regression().fit(*datasets.load_pima_train())
