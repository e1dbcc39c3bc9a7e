"""Rates at a threshold, net benefit, and the threshold of minimum cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import bayesclf as bc

from ... import datasets
from ..helpers import make_scores


@pytest.mark.parametrize(
    ("name", "successes", "trials"), [("sensitivity", 21, 30), ("specificity", 12, 12), ("accuracy", 33, 42)]
)
def test_rate_has_clopper_pearson_interval(name, successes, trials):
    actual = bc.evaluate_scores([1] * 30 + [0] * 12, [0.9] * 21 + [0.1] * 21).estimate_metric(name)
    assert_allclose([actual.lower, actual.upper], stats.binomtest(successes, trials).proportion_ci(), atol=0.005)


def test_net_benefit_matches_r(pima_classifier):
    curve = bc.evaluate(pima_classifier, *datasets.load_pima_test()).net_benefit.to_frame().set_index("threshold")
    assert_allclose(curve.loc[[0.1, 0.3, 0.5], "net_benefit"], [0.279786, 0.192341, 0.129518], atol=1e-6)
    assert curve.loc[0.2, "treat_all"] == pytest.approx(109 / 332 - 223 / 332 / 4)


def test_best_threshold_minimises_cost():
    y, p, _ = make_scores(1, 300, 9)
    fpr, tpr, thresholds = metrics.roc_curve(y, p, drop_intermediate=False)
    costs = (200 * fpr + 4 * 100 * (1 - tpr)) / 300
    best = bc.evaluate_scores(y, p).best_threshold({True: 4})
    assert best.cost.estimate == pytest.approx(costs.min()) == pytest.approx(costs[thresholds == best.estimate][0])
    assert best.lower < best.estimate < best.upper


class TestCostsByRow:
    @pytest.fixture(autouse=True)
    def set_up(self, pima_classifier):
        self.X, self.y = datasets.load_pima_test()
        self.probability = pima_classifier.predict_proba(self.X)[:, 1]
        self.miss_cost = self.X["age"] / 10
        self.costs = {"Yes": self.miss_cost, ("No", "Yes"): 2}
        self.bayes_decisions = self.probability * self.miss_cost >= 2 * (1 - self.probability)

    def compute_mean_cost(self, is_predicted_positive):
        return np.mean(np.where(self.y == "Yes", self.miss_cost * ~is_predicted_positive, 2 * is_predicted_positive))

    def test_predict_makes_bayes_decisions(self, pima_classifier):
        assert ((pima_classifier.predict(self.X, costs=self.costs) == "Yes") == self.bayes_decisions).all()

    def test_predict_raises_on_misaligned_costs(self, pima_classifier):
        with pytest.raises(bc.DataError, match="different indexes"):
            pima_classifier.predict(self.X, costs={"Yes": self.miss_cost[::-1]})

    def test_expected_cost_is_that_of_bayes_decisions(self, pima_classifier):
        actual = bc.evaluate(pima_classifier, self.X, self.y).expected_cost(self.costs)
        assert actual.estimate == pytest.approx(self.compute_mean_cost(self.bayes_decisions))

    def test_best_threshold_minimises_cost(self, pima_classifier):
        best = bc.evaluate(pima_classifier, self.X, self.y).best_threshold(self.costs)
        min_cost = min(self.compute_mean_cost(self.probability >= threshold) for threshold in self.probability)
        assert best.cost.estimate == pytest.approx(min_cost)
        assert self.compute_mean_cost(self.probability >= best.threshold) == pytest.approx(min_cost)
        assert best.lower < best.threshold < best.upper
