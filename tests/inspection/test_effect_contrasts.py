"""`compare_effects` agrees with marginaleffects, and with contrasts of the posterior's predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from .. import datasets
from .test_hypotheses import FORMULA, MROZ
from .test_joint_tests import R_TESTS


@pytest.mark.parametrize("kind", R_TESTS["contrasts"])
def test_classical_contrast_matches_marginaleffects(kind):
    clf = bc.LogisticRegression(formula=FORMULA, inference="classical").fit(MROZ)
    table = bc.compare_effects(clf, MROZ, "wc", by="hc", kind=kind)
    *limits, p_value = R_TESTS["contrasts"][kind].values()
    expected = [*(limits if kind == "difference" else np.exp(limits)), p_value]
    assert_allclose(
        table.loc[("wc", "yes vs no", "yes"), ["estimate", "lower", "upper", "p"]], expected, atol=1e-6, rtol=0
    )
    assert table.attrs["reference"] == "hc = no"


def test_posterior_contrast_is_computed_draw_by_draw():
    clf = bc.LogisticRegression(formula=FORMULA, inference="laplace", draws=100, random_state=0).fit(MROZ)

    def compute_log_mean(wc, hc):
        draws = clf.predict_proba_draws(MROZ[MROZ["hc"] == hc].assign(wc=wc))
        return np.log(draws.sel(outcome="yes").mean("row")).to_numpy().ravel()

    reference, effect = (compute_log_mean("yes", hc) - compute_log_mean("no", hc) for hc in ("no", "yes"))
    change = effect - reference
    expected = np.exp([change.mean(), *np.quantile(change, [0.025, 0.975]), effect.mean(), reference.mean()])
    assert_allclose(bc.compare_effects(clf, MROZ, "wc", "hc", kind="ratio").iloc[0], [*expected, (change > 0).mean()])


def test_each_combination_is_compared_with_the_first_for_each_outcome():
    data = datasets.load_housing()
    clf = bc.SoftmaxRegression(formula="Sat ~ Infl * Cont + Type", inference="map", weights="counts")
    arguments = clf.fit(data, sample_weight="Freq"), data, "Infl", ["Cont", "Type"]
    effects, contrasts = bc.effects(*arguments)["estimate"], bc.compare_effects(*arguments)
    assert contrasts.index.names == ["column", "contrast", "Cont", "Type", "outcome"]
    assert len(contrasts) == 2 * 7 * 3
    for (column, contrast, *subgroup, outcome), estimate in contrasts["estimate"].items():
        reference = effects[column, contrast, "High", "Apartment", outcome]
        assert estimate == pytest.approx(effects[column, contrast, *subgroup, outcome] - reference)


@pytest.mark.parametrize("by", [None, np.zeros(len(MROZ))])
def test_one_subgroup_raises(by):
    with pytest.raises(bc.DataError, match="two or more subgroups"):
        bc.compare_effects(bc.LogisticRegression(formula=FORMULA, inference="map").fit(MROZ), MROZ, "wc", by)
