"""The positive class and the threshold mean the same in `evaluate`, `report` and `predict`."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayesclf as bc

from .. import datasets
from ..helpers import make_deterministic_classifier, make_two_by_two_data, render_report
from .helpers import make_classical_regression


@pytest.fixture(scope="module")
def loans():
    """Return training rows and test rows, whose first class in sorted order is the event."""
    X, y = datasets.load_complete_cases("modeldata", "lending_club", "Class")
    X = X[["int_rate", "term", "annual_inc"]]
    return (X[::2], y[::2]), (X[1::2], y[1::2])


@pytest.fixture(scope="module")
def loan_report(loans, tmp_path_factory):
    classifier = bc.LogisticRegression(random_state=0).fit(*loans[0])
    output_directory = tmp_path_factory.mktemp("report")
    return classifier, *render_report(classifier, *loans[1], output_directory, positive="bad", threshold=0.1)


def test_predict_reproduces_decisions_of_report(loans, loan_report):
    (X, _), (classifier, result, _) = loans[1], loan_report
    expected_count = result.confusion["bad"].sum()
    assert expected_count > 100
    assert (classifier.predict(X, threshold=result) == "bad").sum() == expected_count
    assert (classifier.predict(X, threshold=0.1, positive="bad") == "bad").sum() == expected_count


def test_report_shows_coefficients_for_its_positive_class(loan_report):
    classifier, _, page = loan_report
    assert "event: bad" in page
    assert f">{-classifier.summary().loc['int_rate', 'estimate']:.4g}<" in page


def test_positive_parameter_of_classifier_is_default(loans, loan_report):
    (X, y), (_, result, _) = loans[1], loan_report
    classifier = bc.LogisticRegression(positive="bad", random_state=0).fit(*loans[0])
    assert (classifier.predict(X, threshold=0.1) == "bad").sum() == result.confusion["bad"].sum()
    assert bc.evaluate(classifier, X, y).positive == classifier.positive_ == "bad"


class TestHigherLevelIsPositive:
    @pytest.fixture(autouse=True)
    def set_up(self):
        self.X, codes = make_two_by_two_data()
        self.y = pd.Categorical.from_codes(codes, ["control", "case"], ordered=True)

    def test_in_odds_ratios(self):
        table = make_classical_regression().fit(self.X, self.y).odds_ratios()
        assert table.loc["x", "estimate"] == pytest.approx(9)
        assert table.columns.name == "event: case"

    def test_not_in_coef_which_follows_classes(self):
        assert make_classical_regression().fit(self.X, self.y).coef_[0, 0] == pytest.approx(-np.log(9))

    def test_in_plot_title(self):
        ax = bc.plot_odds_ratios(make_classical_regression().fit(self.X, self.y))
        assert "case" in ax.get_title(loc="left") + ax.get_title()

    def test_in_evaluate_scores(self):
        assert bc.evaluate_scores(self.y, 0.25 + self.X["x"] / 2).auc.estimate == 0.75

    def test_in_priors(self):
        classifier = bc.LogisticRegression(inference="map", priors={"x": (3, 0.001)}).fit(self.X, self.y)
        assert classifier.summary().loc["x", "estimate"] == pytest.approx(3, abs=0.01)


@pytest.fixture(scope="module")
def classifier_and_test_rows():
    X, y = datasets.make_mixed_data(200)
    return make_deterministic_classifier(bc.LogisticRegression).fit(X[:100], y[:100]), X[100:], y[100:]


@pytest.mark.parametrize(("positive", "negative"), [("a", "b"), ("b", "a")])
def test_predict_accepts_operating_points(classifier_and_test_rows, positive, negative):
    classifier, X, y = classifier_and_test_rows
    result = bc.evaluate(classifier, X, y, positive=positive)
    assert (classifier.predict(X, result.specificity_at(0.9))[y == positive] == positive).mean() >= 0.9
    assert (classifier.predict(X, result.sensitivity_at(0.999))[y == negative] == negative).all()


@pytest.mark.parametrize(("positive", "negative"), [("a", "b"), ("b", "a")])
def test_infinite_threshold_predicts_no_positives(classifier_and_test_rows, positive, negative):
    classifier, X, y = classifier_and_test_rows
    best = bc.evaluate(classifier, X, y.map({"a": "b", "b": "a"}), positive=positive).best_threshold({negative: 1000})
    assert best.estimate == np.inf
    assert set(classifier.predict(X, best)) == set(classifier.predict(X, np.inf, positive=positive)) == {negative}
    assert bc.evaluate(classifier, X, y, threshold=best).sensitivity.estimate == 0


@pytest.mark.parametrize("positive", [0, 1])
def test_ties_are_predicted_positive(positive):
    X, y = np.zeros((4, 1)), [0, 1, 0, 1]
    classifier = bc.ContingencyTable(positive=positive).fit(X, y)
    for options in ({}, {"threshold": 0.5}, {"costs": {0: 1}}):
        assert set(classifier.predict(X, **options)) == {positive}
    assert bc.evaluate(classifier, X, y).sensitivity.estimate == 1


@pytest.fixture(scope="module")
def pipeline_report(tmp_path_factory):
    """Return a pipeline, its `X`, and the result and the HTML of a report with groups, subgroups and weights."""
    X, y = datasets.make_site_data(400, 8)
    X, weight = X.assign(x1=1000 * X["x1"].mask(X.index < 7)), np.linspace(0.5, 2, 400)
    pipeline = make_pipeline(FunctionTransformer(), bc.LogisticRegression(random_state=0))
    pipeline.fit(X, y, logisticregression__sample_weight=weight)
    path = tmp_path_factory.mktemp("report") / "page.html"
    result = bc.report(pipeline, X, y, path, groups="site", by="x0", sample_weight=weight, positive=0)
    return pipeline, X, result, path.read_text(encoding="utf-8")


@pytest.mark.long
def test_report_starts_with_key_metrics(pipeline_report):
    _, _, result, page = pipeline_report
    headings = re.findall("<(?:h2|summary)>(.*?)<", page)
    assert headings[:6] == ["Calibration and net benefit", "Subgroups", "Effects", "Joint tests", "Data", "Methods"]
    assert page.index(f"{result.overall.auc:.3f}") < page.index("<h2>") < page.index("<details>")


@pytest.mark.long
@pytest.mark.parametrize(
    "text",
    [
        "FunctionTransformer()",
        "sampling weights",
        "had missing values, in 7 (",
        "entire pipeline",
        "5-fold cross-validation of whole groups",
        "event: 0",
    ],
)
def test_report_describes_methods(pipeline_report, text):
    assert text in pipeline_report[-1]


@pytest.mark.long
def test_report_gives_odds_ratio_per_interquartile_range(pipeline_report):
    pipeline, X, _, page = pipeline_report
    interquartile_range = np.ptp(np.nanquantile(X["x1"], [0.25, 0.75]))
    actual = float(re.search(r"<th>x1</th>\s*<td>.*?</td>\s*<td>([\d.]+) ", page)[1])
    assert actual == pytest.approx(np.exp(-pipeline[-1].summary().loc["x1", "estimate"] * interquartile_range), rel=0.1)
