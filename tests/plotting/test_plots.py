"""Every plot fits its figure, accepts axes, and treats labels as plain text."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc
from bayesclf.charts.primitives import IntervalSeries, draw_bands

from .. import datasets
from ..datasets import LONG, MATHS, SCRIPT, make_special_character_data


def list_plots(class_count):
    X, y = make_special_character_data(class_count)
    regression, qda = bc.LogisticRegression(random_state=0).fit(X, y), bc.QDA(draws=200, random_state=0).fit(X, y)
    result, fits = bc.evaluate(regression, X, y), {MATHS: regression, LONG: qda}
    binary_result, gam = bc.evaluate(qda, X, y, positive=MATHS), bc.GAM(inference="map").fit(X, y == MATHS)
    return {
        "roc": lambda ax: bc.plot_roc(result, ax),
        "several rocs": lambda ax: bc.plot_roc(
            {name: bc.evaluate(fit, X, y, positive=MATHS) for name, fit in fits.items()}, ax
        ),
        "precision": binary_result.precision_recall.plot,
        "calibration": binary_result.calibration.plot,
        "calibration of each class": lambda ax: bc.plot_calibration(result, ax),
        "net benefit": binary_result.net_benefit.plot,
        "effects": lambda ax: bc.plot_effects(bc.effects(qda, X[:50]), ax),
        "explanation": lambda ax: bc.plot_explanation(bc.explain(regression, X[:1]), ax=ax),
        "curve": lambda ax: bc.plot_curve(gam, SCRIPT, ax),
        "interaction": lambda ax: bc.plot_interaction(gam, (MATHS, SCRIPT), ax),
        "thresholds": binary_result.thresholds.plot,
        "confusion": result.plot_confusion,
        "coefficients": lambda ax: bc.plot_coefficients(bc.LDA(random_state=0).fit(X, y), ax),
        "odds ratios": lambda ax: bc.plot_odds_ratios(regression, ax),
        "probability": lambda ax: bc.plot_probability(regression, LONG, ax, by=SCRIPT if class_count == 2 else None),
        "probability by level": lambda ax: bc.plot_probability(qda, SCRIPT, ax),
        "boundary": lambda ax: bc.plot_boundary(qda, ax=ax),
        "comparison": lambda ax: bc.plot_comparison(bc.compare(fits, X, y), ax),
        "stepwise": bc.stepwise(X, y, direction="forward").plot,
    }


@pytest.mark.parametrize("class_count", [2, pytest.param(10, marks=pytest.mark.long)])
def test_every_plot_lays_out_on_new_or_given_axes(class_count, subtests):
    for name, plot in list_plots(class_count).items():
        with subtests.test(name):
            figure = plot(None).figure
            figure.canvas.draw()  # would raise if the text were parsed as mathtext
            bounding_box = figure.get_tightbbox()
            assert min(bounding_box.x0, bounding_box.y0) >= -0.01
            assert (bounding_box.max <= figure.get_size_inches() + 0.01).all()
            ax = plt.subplots()[1]
            assert plot(ax) is ax
        plt.close("all")


def test_roc_curves_accumulate_on_shared_axes():
    X, y = datasets.load_pima_train()
    roc = bc.evaluate(bc.LDA(inference="map").fit(X, y), X, y).roc
    ax = roc.plot(roc.plot(label="first"), label="second")
    assert_allclose(ax.lines[1].get_ydata(), roc.tpr)
    assert [text.get_text().split("\n")[0] for text in ax.get_legend().get_texts()] == ["first", "second"]


def test_clearing_axes_discards_legend_entries():
    series = IntervalSeries("_label", *np.ones((4, 2)))
    ax = draw_bands(None, [series], ("title", "x", "y"))
    ax.clear()
    draw_bands(ax, [series], ("title", "x", "y"))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_label"]


def test_notebook_representations_escape_labels():
    X, y = make_special_character_data(2)
    evaluation = bc.evaluate(bc.LDA().fit(X, y), X, y, positive=SCRIPT)
    for result in (evaluation, evaluation.roc, evaluation.thresholds, bc.stepwise(X, y)):
        html = result._repr_html_()
        assert "<table" in html
        assert "&lt;script&gt;" in html
        assert "<script" not in html


def test_comparison_shows_requested_metric():
    fits = {"LDA": bc.LDA(inference="map").fit(*datasets.load_pima_train())}
    table = bc.compare(fits, *datasets.load_pima_test(), metric="brier")
    assert bc.plot_comparison(table).get_xlabel() == "Brier score: difference (lower is better)"
