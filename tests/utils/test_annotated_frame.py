"""The lines that are printed below `summary` and `odds_ratios`."""

import pandas as pd
import pytest

import bayesclf as bc
from bayesclf.utils.formatting import annotate_frame

X, Y = pd.DataFrame({"x": [0, 0, 1, 1]}), [0, 1, 0, 1]


@pytest.mark.parametrize("method", ["summary", "odds_ratios"])
@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("counts", "weights: counts (4 rows, sample size 8)"),
        ("sampling", "weights: sampling (4 rows, effective sample size 3)"),  # 8² / 20
    ],
)
def test_tables_state_the_weight_type(method, weights, expected):
    classifier = bc.LogisticRegression(inference="classical", weights=weights).fit(X, Y, [3, 1, 1, 3])
    assert expected in str(getattr(classifier, method)().round(2)).splitlines()


def test_unweighted_fit_has_no_weight_annotation():
    assert "weights" not in bc.LDA(inference="map").fit(X, Y).summary().attrs


def test_html_has_one_escaped_paragraph_for_each_annotation():
    html = annotate_frame(X, {"weights": "counts", "prior": "<weak>"})._repr_html_()
    assert html.endswith("<p><small>weights: counts</small></p><p><small>prior: &lt;weak&gt;</small></p>")
