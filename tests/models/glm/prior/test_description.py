"""`describe_priors` and the report state each prior in the user's units."""

import numpy as np
import pytest

import bayesclf as bc

from ....helpers import render_report
from .test_explicit import FORMULA, PRIORS, make_grouped_data

DATA = make_grouped_data()
EXPECTED_TEXTS = {
    "intercept": "StudentT(nu=7, mu=-0.5, sigma=0.6)",
    "a": "StudentT(nu=3, mu=0.1, sigma=0.1)",
    "b": "Cauchy(alpha=-0.5, beta=0.3)",
    "a:b": "Laplace(mu=0.05, b=0.1)",
    "sd(1|g)": "HalfStudentT(nu=4, sigma=0.8)",
    "sd(a|g)": "Exponential(lam=8)",
    "cor(1, a|g)": "LKJ(eta=4)",
    "sd(1|h)": "Gamma(alpha=3, beta=4)",
}


def describe_priors(formula, **settings):
    """Return the table for a model that is built, with a short run in place of a converged one."""
    classifier = bc.LogisticRegression(formula=formula, draws=20, chains=1, random_state=0, **settings)
    return classifier.fit(DATA).describe_priors()


pytestmark = pytest.mark.filterwarnings("ignore::bayesclf.ConvergenceWarning")


@pytest.mark.parametrize("positive", [True, False])
def test_explicit_priors_are_listed_as_given(positive):
    table = describe_priors(FORMULA, priors=PRIORS, positive=positive)
    assert table["prior"][list(PRIORS)].to_dict() == EXPECTED_TEXTS
    assert set(table["applies_to"][list(PRIORS)[1:]]) == {"its row of summary"}


def test_default_priors_are_per_original_unit():
    table, sd = describe_priors("y ~ a + (a | g)", prior="normal"), DATA["a"].std()
    assert table["prior"]["a"] == f"Normal(mu=0, sigma={2.5 / sd:.4g})"
    assert table["prior"]["sd(a|g)"] == f"HalfNormal(sigma={1.5 / sd:.4g})"
    assert "at the means" in table["applies_to"]["sd(1|g)"]


def test_a_correlation_prior_moves_the_default_sd_of_the_intercept_to_zero():
    table = describe_priors("y ~ (a | g)", priors={"cor(1, a|g)": bc.Prior("LKJ", eta=1)})
    sigma = 1.5 * np.hypot(1, DATA["a"].mean() / DATA["a"].std())
    assert table.loc["sd(1|g)"].tolist() == [f"HalfNormal(sigma={sigma:.4g})", "its row of summary"]


def test_a_prior_that_is_not_on_its_row_says_so():
    applies_to = describe_priors("y ~ a * b + h", inference="map")["applies_to"]
    assert "centred" in applies_to["a"]
    assert "reference level" in applies_to["h[q]"]
    assert applies_to["a:b"] == "its row of summary"


def test_levels_replace_an_absent_intercept():
    table = describe_priors("y ~ 0 + h + a", priors={"h[p]": bc.Prior("Laplace", mu=1, b=2)}, inference="map")
    assert "intercept" not in table.index
    assert table.loc["h[p]"].tolist() == ["Laplace(mu=1, b=2)", "its row of summary"]
    assert table.loc["h[q]"].tolist() == ["Normal(mu=0, sigma=10)", "the coefficient with the other columns centred"]


def test_a_classical_fit_has_no_priors():
    with pytest.raises(bc.UnavailableError, match="inference='classical'"):
        describe_priors("y ~ a", inference="classical")


@pytest.mark.long
def test_the_report_states_each_prior(tmp_path):
    X, y = DATA.drop(columns="y"), DATA["y"]
    classifier = bc.LogisticRegression(formula=FORMULA.removeprefix("y ~ "), priors=PRIORS, random_state=0).fit(X, y)
    _, page = render_report(classifier, X, y, tmp_path)
    assert [text for text in EXPECTED_TEXTS.values() if text not in page] == []


def test_the_default_priors_of_an_ordinal_model_are_described_by_its_cut_points():
    clf = bc.OrdinalRegression(inference="map").fit(DATA[["a"]], np.resize([1, 2, 3, 4], len(DATA)))
    subjects = clf.describe_priors()["applies_to"]
    assert subjects["intercept"].startswith("minus the weighted mean of the cut points")
    assert subjects["log gap 2"] == "the log of the difference between cut points 3 and 2"
