"""Dates and durations are converted to days, and time zones must be consistent."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import make_two_by_two_data

LABELS = [0, 0, 0, 1, 0, 1, 1, 1]
NAIVE = pd.Series(pd.date_range("2020-01-01", periods=8, freq="h"))
AWARE = NAIVE.dt.tz_localize("Asia/Tokyo")
START = pd.Timestamp("2024-03-25")
TEMPORAL_CONVERTERS = {
    "dates": lambda days: START + days,
    "seconds": lambda days: (START + days).astype("datetime64[s]"),
    "time zone": lambda days: (START + days).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "objects": lambda days: (START + days).dt.date,
    "arrow": lambda days: (START + days).astype("date32[pyarrow]"),
    "periods": lambda days: (START + days).dt.to_period("D"),
    "durations": lambda days: days,
    "arrow durations": lambda days: days.astype("duration[s][pyarrow]"),
    "duration objects": lambda days: pd.Series([datetime.timedelta(day.days) for day in days], dtype=object),
}


@pytest.fixture(scope="module", params=TEMPORAL_CONVERTERS.values(), ids=TEMPORAL_CONVERTERS)
def loaded_temporal_fit(request, tmp_path_factory):
    """Return a saved and loaded fit to a column whose two values are 10 days apart, and that column."""
    X, y = make_two_by_two_data()
    X = request.param(pd.to_timedelta(10 * X["x"], "D")).to_frame("x")
    path = tmp_path_factory.mktemp("temporal") / "fit.nc"
    bc.save(bc.LogisticRegression(inference="classical").fit(X, y), path)
    return bc.load(path), X


def test_temporal_column_is_measured_in_days(loaded_temporal_fit):
    clf, X = loaded_temporal_fit
    assert clf.coef_.item() == pytest.approx(np.log(9) / 10)
    assert_allclose(clf.predict_proba(X[3:5])[:, 1], [0.25, 0.75])


def test_numbers_in_a_temporal_column_raise(loaded_temporal_fit):
    with pytest.raises(bc.DataError, match="now contains numbers"):
        loaded_temporal_fit[0].predict(make_two_by_two_data()[0])


def test_missing_polars_date_is_a_missing_number():
    X, y = make_two_by_two_data()
    X = X.assign(x=X["x"].mask(X.index == 0))
    dates = pl.from_pandas((START + pd.to_timedelta(X["x"], "D")).to_frame())
    assert_allclose(bc.NaiveBayes().fit(dates, y).predict_proba(dates), bc.NaiveBayes().fit(X, y).predict_proba(X))


def test_ambiguous_date_strings_raise_with_both_formats():
    with pytest.raises(bc.DataError, match="whether the format is %m/%d/%Y or %d/%m/%Y"):
        bc.NaiveBayes().fit(pd.DataFrame({"x": ["01/02/2024", "03/02/2024"]}), [0, 1])


@pytest.mark.parametrize("dtype", ["native", "object", "arrow"])
@pytest.mark.parametrize(
    ("training", "new", "message"),
    [(AWARE, NAIVE, "had a time zone in fit, but now has none"), (NAIVE, AWARE, "had no time zone in fit")],
    ids=["naive after aware", "aware after naive"],
)
def test_change_of_time_zone_awareness_raises(training, new, message, dtype):
    new = {"native": new, "object": new.astype(object), "arrow": new.convert_dtypes(dtype_backend="pyarrow")}[dtype]
    with pytest.raises(bc.DataError, match=f"Column 'time' {message}.*tz_localize"):
        bc.LDA().fit(training.to_frame("time"), LABELS).predict(new.to_frame("time"))


@pytest.mark.long
def test_time_zone_awareness_is_saved(tmp_path):
    bc.save(bc.LDA(inference="map").fit(AWARE.to_frame("time"), LABELS), tmp_path / "model.nc")
    with pytest.raises(bc.DataError, match="had a time zone"):
        bc.load(tmp_path / "model.nc").predict(NAIVE.to_frame("time"))


def test_naive_batch_after_an_aware_one_raises():
    with pytest.raises(bc.DataError, match="had a time zone"):
        bc.LDA().partial_fit(AWARE.to_frame("time"), LABELS).partial_fit(NAIVE.to_frame("time"), LABELS)


def test_column_that_mixes_naive_with_aware_dates_raises():
    with pytest.raises(bc.DataError, match="Column 'time' mixes dates that have a time zone"):
        bc.LDA().fit(pd.DataFrame({"time": [*NAIVE[:4], *AWARE[4:]]}), LABELS)


def test_another_time_zone_gives_the_same_predictions():
    clf = bc.LDA().fit(AWARE.to_frame("time"), LABELS)
    actual = clf.predict_proba(AWARE.dt.tz_convert("Europe/Paris").to_frame("time"))
    assert_allclose(actual, clf.predict_proba(AWARE.to_frame("time")))
