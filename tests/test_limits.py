"""A job that exceeds a value in `bayesclf.limits` raises `LimitError` before it starts."""

import tracemalloc

import numpy as np
import pytest

import bayesclf as bc

from . import datasets


@pytest.mark.parametrize("shape", [(20_000, 150), (100, 445)])
def test_product_limit_is_checked_before_allocation(shape):
    X, y = datasets.make_numeric_data(*shape)
    tracemalloc.start()
    with pytest.raises(bc.LimitError):
        bc.LogisticRegression(degree=2).fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


TIMED_JOBS = {
    "classes": lambda: bc.SoftmaxRegression().fit(datasets.make_numeric_data(500, 8)[0], np.arange(500) % 10),
    "NUTS": lambda: bc.LogisticRegression(inference="nuts").fit(*datasets.make_numeric_data(500, 20)),
    "stepwise": lambda: bc.stepwise(*datasets.make_numeric_data(300, 20)),
    "refits": lambda: bc.QDA().fit(*datasets.make_numeric_data(500, 10)).loo(refit=True),
}


SLOW_JOBS = {
    "classes": lambda: bc.SoftmaxRegression().fit(datasets.make_numeric_data(50_000, 8)[0], np.arange(50_000) % 1000),
    "NUTS": lambda: bc.LogisticRegression(inference="nuts", draws=10_000).fit(*datasets.make_numeric_data(500_000, 20)),
    "stepwise": lambda: bc.stepwise(*datasets.make_numeric_data(3000, 1000)),
    "refits": lambda: bc.QDA().fit(*datasets.make_numeric_data(50_000, 100)).loo(refit=True),
}


@pytest.mark.parametrize("name", TIMED_JOBS)
def test_job_over_the_time_limit_raises(name, monkeypatch):
    monkeypatch.setattr(bc.limits, "HOURS", 1e-9)
    with pytest.raises(bc.LimitError, match=r"would take about [\d.,]+ hours.*limits\.HOURS"):
        TIMED_JOBS[name]()


@pytest.mark.long
@pytest.mark.parametrize("name", SLOW_JOBS)
def test_slow_job_exceeds_the_default_time_limit(name):
    with pytest.raises(bc.LimitError, match=r"would take about [\d.,]+ hours.*limits\.HOURS"):
        SLOW_JOBS[name]()


def test_neighbour_search_over_the_time_limit_raises(monkeypatch):
    X, y = datasets.make_numeric_data(500, 20)
    clf = bc.KNN().fit(X, y)
    monkeypatch.setattr(bc.limits, "HOURS", 1e-9)
    for call in (lambda: clf.predict(X), lambda: bc.KNN().fit(X, y)):
        with pytest.raises(bc.LimitError, match="neighbours of 500 rows"):
            call()
