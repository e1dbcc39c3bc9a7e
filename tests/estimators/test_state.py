"""The notebook and text representations of a classifier."""

import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_html_repr

import bayesclf as bc

from .. import datasets
from ..helpers import CLASSIFIERS, every_classifier, make_data_for


@pytest.fixture(scope="module", params=CLASSIFIERS)
def clf(request):
    """Return a fit whose positive label contains HTML."""
    X, y = make_data_for(request.param, classes=2)
    return request.param(random_state=0).fit(X, y.map({"a": "no", "b": "<i>yes"}))


def test_display_builds_neither_model_nor_idata(clf):
    clf._repr_mimebundle_()
    assert "idata_" in dir(clf)
    assert type(clf).__name__ in estimator_html_repr(make_pipeline(FunctionTransformer().fit([[0]]), clf))
    assert not {"pymc_model", "idata"} & set(vars(clf.fit_))


def test_text_display_describes_the_fit(clf):
    text = clf._repr_mimebundle_()["text/plain"]
    assert all(expected in text for expected in ("'<i>yes'", "60 rows", clf.inference_, "converged"))
    assert clf.converged_ is True


def test_html_display_escapes_labels(clf):
    assert "<i>" not in clf._repr_mimebundle_()["text/html"]


@every_classifier
def test_unfitted_display_names_the_class(estimator_class):
    assert estimator_class.__name__ in estimator_class()._repr_html_()


def test_display_reports_a_failure_to_converge():
    with pytest.warns(bc.ConvergenceWarning):
        clf = bc.LogisticRegression(draws=20, random_state=0).fit(*datasets.load_pima())
    assert clf.converged_ is False
    assert "has not converged" in clf._repr_html_()


def test_display_reports_why_batches_cannot_be_fitted():
    assert "only one class" in bc.LDA().partial_fit([[1], [2]], [0, 0])._repr_html_()
