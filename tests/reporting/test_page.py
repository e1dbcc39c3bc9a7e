"""The HTML report."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bayesclf as bc
from bayesclf.reporting.text import describe_methods

from .. import datasets
from ..datasets import SCRIPT, make_special_character_data
from ..helpers import CLASSIFIERS, make_data_for, mark_long, render_report


@pytest.mark.parametrize(
    "estimator_class",
    mark_long([bc.ContingencyTable, bc.NaiveBayes, bc.LogisticRegression], quick=[bc.LogisticRegression]),
)
def test_report_withholds_level_with_one_row(estimator_class, tmp_path):
    X, y = pd.DataFrame({"ward": ["east", "west"] * 20 + ["isolation"]}), np.arange(41) % 4 < 2
    page = render_report(estimator_class(random_state=0).fit(X, y), X[:20], y[:20], tmp_path)[1]
    assert "isolation" not in page
    assert "west" in page
    assert "withheld" in page


QUICK_REPORTS = [(bc.LogisticRegression, "classical"), (bc.LDA, "auto")]


@pytest.mark.parametrize(
    ("estimator_class", "inference"),
    [
        pytest.param(
            estimator_class, inference, marks=() if (estimator_class, inference) in QUICK_REPORTS else pytest.mark.long
        )
        for estimator_class in CLASSIFIERS
        for inference in ("auto", "map" if estimator_class is bc.GAM else "classical")
    ],
)
def test_report_renders_for_every_classifier(estimator_class, inference, tmp_path):
    X, y = make_data_for(estimator_class, 300)
    open_figures = plt.get_fignums()
    result, page = render_report(estimator_class(inference=inference, random_state=41).fit(X, y), X, y, tmp_path)
    assert f"{result.auc.estimate:.4g}" in page
    assert "seed 41" in page
    assert f"bayesclf {bc.__version__}" in page
    assert plt.get_fignums() == open_figures


def test_report_warns_of_non_convergence(tmp_path):
    with pytest.warns(bc.ConvergenceWarning):
        clf = bc.LogisticRegression(draws=20, random_state=0).fit(*datasets.load_pima_train())
    bc.report(clf, *datasets.load_pima_test(), tmp_path / "report.html")
    assert "Do not rely on this fit" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    path, (X, y) = tmp_path_factory.mktemp("report") / "report.html", make_special_character_data(3)
    bc.report(bc.SoftmaxRegression(random_state=0).fit(X, y), X, y, path, title=SCRIPT)
    return path


def test_report_escapes_user_text(report_path):
    html = report_path.read_text(encoding="utf-8")
    assert "<script" not in html
    assert "&lt;script&gt;alert(1)" in html


def test_report_is_self_contained(report_path):
    html = report_path.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(\w+):', html)) == {"data"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.long
def test_report_opens_in_a_browser_without_a_console_error(report_path):
    """The page's content policy turns any network request into a console error."""
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync enable-logging=stderr dump-dom user-data-dir={report_path.parent / 'profile'}"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), report_path.as_uri()]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "<h2>Methods</h2>" in process.stdout
    assert "CONSOLE" not in process.stderr


@pytest.fixture
def skip_images(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.mark.usefixtures("skip_images")
def test_probit_report_has_no_odds_ratios(tmp_path):
    X, y = datasets.load_pima_train()
    classifier = bc.LogisticRegression(formula="glu", link="probit", inference="classical").fit(X, y)
    _, page = render_report(classifier, *datasets.load_pima_test(), tmp_path)
    assert "Odds ratios" not in page
    assert 'alt="Estimates with their intervals"' in page


def test_methods_name_an_unknown_engine():
    X, y = datasets.load_pima_train()
    classifier = bc.LDA(inference="map").fit(X, y)
    classifier = classifier.copy_with_fit(replace(classifier.fit_, engine="advi"))
    assert "'advi' algorithm" in describe_methods(classifier, bc.evaluate(classifier, X, y))


@pytest.mark.usefixtures("skip_images")
def test_report_uses_one_definition_of_the_quartiles(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 60, 600)})  # more rows than the effects are averaged over
    y = X["age"] + 10 * rng.logistic(size=600) > 40
    _, page = render_report(bc.LogisticRegression(inference="classical").fit(X, y), X, y, tmp_path, cv=2)
    lower, upper = X["age"].quantile([0.25, 0.75])
    assert f"({lower:.4g} to {upper:.4g})" in page  # the table of predictors
    assert f">{upper:.4g} vs {lower:.4g}<" in page  # the average effects
    assert f">{upper - lower:.4g}<" in page  # the odds ratios


def test_only_a_symmetric_link_reports_coefficients_for_the_other_class(tmp_path):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"x": rng.normal(size=60)}), rng.integers(0, 2, 60)
    probit, cloglog = (bc.LogisticRegression(link=link, inference="map").fit(X, y) for link in ("probit", "cloglog"))
    assert probit.get_link().is_symmetric
    with pytest.raises(bc.UnavailableError, match=r"link='cloglog' is asymmetric.*positive=0"):
        bc.report(cloglog, X[:20] + 1, y[:20], tmp_path / "report.html", positive=0)
