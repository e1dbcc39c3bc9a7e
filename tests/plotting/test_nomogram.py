"""Reading a nomogram gives the model's probability."""

import numpy as np
import pandas as pd
import pytest

import bayesclf as bc
from bayesclf.inspection.equation.builder import build_equation
from bayesclf.inspection.equation.nomogram import build_nomogram

from ..helpers import mark_long
from ..reporting.test_equation import fit_formula, make_data, make_labels

FORMULA = "rcs(age, 4) * flag + s(log(dose)) + arm + offset(x)"
MODELS = {
    "logit": (bc.LogisticRegression(formula=FORMULA, inference="map"), 2),
    "cloglog": (bc.LogisticRegression(formula=FORMULA, link="cloglog", positive="none", inference="map"), 2),
    "ordinal": (bc.OrdinalRegression(formula=FORMULA, link="cloglog", inference="map"), 3),
}
ROW = {"age": 50, "flag": True, "dose": 1.5, "arm": "b", "x": -0.5}


@pytest.mark.parametrize("name", mark_long(MODELS, quick=["logit"]))
def test_total_points_give_the_predicted_probability(name):
    (classifier, class_count), (X, latent) = MODELS[name], make_data()
    classifier.fit(X, make_labels(latent, class_count))
    equation = build_equation(classifier, "test")
    statistics, ranges = classifier.fit_.model.statistics, classifier.state_.get_ranges()
    nomogram = build_nomogram(equation, equation.predictors[0].summands, statistics, ranges)
    scales = {scale.name: dict(zip(scale.labels, scale.points, strict=True)) for scale in nomogram.scales}
    total = scales["age (flag = True)"]["50"] + scales["dose"]["1.5"] + scales["arm"]["b"] + scales["x"]["-0.5"]
    *_, scale = nomogram.iterate_probability_scales(equation)
    expected = pd.Series(classifier.predict_proba(ROW)[0], classifier.classes_)[scale.name[2:-1].split()[-1]]
    # The offset adds to the linear predictor, so moving it by the distance to a tick must give the tick's probability.
    shifted = ROW | {"x": ROW["x"] + (scale.points[0] - total) * nomogram.unit}
    actual = pd.Series(classifier.predict_proba(shifted)[0], classifier.classes_)[scale.name[2:-1].split()[-1]]
    assert actual != pytest.approx(expected)
    assert actual == pytest.approx(float(scale.labels[0]), abs=1e-9)
    assert max(scale.points.max() for scale in nomogram.scales) == pytest.approx(100)


def test_names_are_drawn_as_text_and_the_title_states_omitted_group_effects():
    X, latent = make_data()
    classifier = bc.LogisticRegression(formula="`$a$` + (1 | site)", inference="map")
    ax = bc.plot_nomogram(classifier.fit(X.rename(columns={"x": "$a$"}), latent > 0))
    assert {r"\$a\$", "Points", "Total points", "P(True)"} <= {text.get_text() for text in ax.texts}
    assert "effects are 0" in ax.get_title("left")


@pytest.mark.long
def test_a_gam_is_drawn_only_without_its_interactions():
    X, latent = make_data()
    classifier = bc.GAM(inference="map").fit(X[["x", "age", "date", "site"]], latent > 0)
    assert "approximates" in bc.plot_nomogram(classifier, interactions=False).get_title("left")
    with pytest.raises(bc.UnavailableError, match="interactions=False"):
        bc.plot_nomogram(classifier)


@pytest.mark.parametrize(("interactions", "message"), [(True, "'age', 'dose' interact"), (False, "only to a GAM")])
def test_an_interaction_of_continuous_columns_raises(interactions, message):
    with pytest.raises(bc.UnavailableError, match=message):
        bc.plot_nomogram(fit_formula("products"), interactions=interactions)


def test_unordered_classes_raise():
    X, latent = make_data()
    with pytest.raises(bc.UnavailableError, match="one linear predictor"):
        bc.plot_nomogram(bc.LDA(inference="map").fit(X[["x"]], np.array(make_labels(latent, 3))))
