"""Parameters, fitting, reproducibility and pickling, for every classifier."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesclf as bc

from .. import datasets
from ..helpers import (
    CLASSIFIERS,
    every_classifier,
    make_data_for,
    make_deterministic_classifier,
    make_two_by_two_data,
    mark_long,
    run_python,
)


@pytest.mark.parametrize(
    "params",
    [{"inference": "vi"}, {"draws": 1.5}, {"chains": 0}, {"prior": "flat"}, {"prior_scale": -1}, {"degree": 3}],
)
def test_invalid_parameter_raises_with_its_name(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))}="):
        bc.LogisticRegression(**params).fit(*datasets.make_numeric_data(20, 2))


def test_numpy_scalars_are_valid_parameters():
    X, y = make_two_by_two_data()
    clf = bc.KNN(inference=np.str_("map"), scale=np.True_, progress=np.False_, weights=np.str_("counts")).fit(X, y)
    assert_array_equal(clf.predict_proba(X), bc.KNN(inference="map").fit(X, y).predict_proba(X))
    assert bc.LogisticRegression(prior=np.str_("student_t"), inference="map").fit(X, y).coef_ > 0
    assert bc.evaluate(clf, X, y, uncertainty=np.str_("test")).auc.estimate == 0.75


def test_too_few_draws_warn_without_a_fallback_to_nuts():
    with pytest.warns(bc.ConvergenceWarning, match="ESS.*Raise `draws`") as warning_records:
        clf = bc.LogisticRegression(draws=50, random_state=0).fit(*datasets.load_pima())
    assert clf.inference_ != "nuts"
    assert warning_records[0].filename == __file__


@every_classifier
def test_failed_or_interrupted_fit_leaves_the_classifier_unchanged(estimator_class, monkeypatch):
    X, y = make_data_for(estimator_class)
    clf = make_deterministic_classifier(estimator_class).fit(X, y)
    attributes = dict(vars(clf))
    with pytest.raises(bc.DataError):
        clf.fit(X[["x1"]], np.zeros(len(y)))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(estimator_class, "_run_inference", interrupt)
    with pytest.raises(KeyboardInterrupt):
        clf.fit(X[["x1"]], y)
    assert all(vars(clf)[name] is value for name, value in attributes.items())


@pytest.mark.parametrize("estimator_class", mark_long(CLASSIFIERS, quick=[bc.LogisticRegression, bc.LDA, bc.KNN]))
@pytest.mark.parametrize("wrap", [np.asarray, lambda X: pd.DataFrame(X, copy=False)])
def test_fit_shares_no_memory_with_its_input(estimator_class, wrap):
    X, y = datasets.make_numeric_data(40, 2)
    X, weight = X.round(), np.full(40, 2.0)
    originals = [array.copy() for array in (X, y, weight)]
    clf = estimator_class(random_state=0).fit(wrap(X), y, weight)
    for array, original in zip((X, y, weight), originals, strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert_allclose(clf.loo().pointwise, estimator_class(random_state=0).fit(*originals).loo().pointwise, atol=1e-5)


def test_progress_is_not_shown_outside_a_terminal(capfd):
    bc.SoftmaxRegression(random_state=0).fit(*datasets.load_iris())
    assert capfd.readouterr() == ("", "")


def test_progress_is_shown_on_request(capfd):
    bc.SoftmaxRegression(random_state=0, progress=True).fit(*datasets.load_iris())
    assert "Fitting" in capfd.readouterr().err


@pytest.mark.long
def test_default_fit_imports_no_pymc_compiler_or_dask():
    code = (
        "import sys, bayesclf as bc\n"
        "from sklearn.datasets import load_breast_cancer\n"
        "X, y = load_breast_cancer(return_X_y=True, as_frame=True)\n"
        "for clf in bc.LogisticRegression().fit(X, y), bc.LDA().fit(X, y):\n"
        "    clf.summary(), str(bc.evaluate(clf, X, y))\n"
        "print({'pymc', 'pytensor', 'numba', 'dask'} & set(sys.modules))"
    )
    assert run_python(code).strip() == "set()"


@pytest.mark.long
def test_point_fit_imports_no_later_layer_or_scipy_stats():
    code = (
        "import sys, bayesclf as bc\n"
        "bc.LogisticRegression(inference='map').fit([[0], [1], [2], [3]], [0, 1, 0, 1]).predict([[1]])\n"
        "print({'bayesclf.evaluation', 'bayesclf.plotting', 'scipy.stats'} & set(sys.modules))"
    )
    assert run_python(code).strip() == "set()"


SEEDED_FITS_SCRIPT = """
import hashlib, numpy as np, bayesclf as bc
from tests import datasets
global_state = np.random.get_state()[1].copy()
for estimator_class, data in [
    (bc.LogisticRegression, datasets.make_numeric_data(6000, 20)),
    (bc.SoftmaxRegression, datasets.make_numeric_data(40, 6, 3)),
    (bc.QDA, datasets.make_numeric_data(9000, 30)),
]:
    draws = estimator_class(random_state=5).fit(*data).predict_proba_draws(data[0][:3]).to_numpy()
    assert not np.array_equal(draws[0], draws[1])
    print(hashlib.sha256(draws.tobytes()).hexdigest())
bc.LDA().fit(*data).summary()
assert np.array_equal(np.random.get_state()[1], global_state)
"""


@pytest.mark.long
def test_draws_do_not_depend_on_the_thread_count():
    assert (
        len({run_python(SEEDED_FITS_SCRIPT, env=os.environ | {"OPENBLAS_NUM_THREADS": count}) for count in "12"}) == 1
    )


@pytest.mark.long
def test_worker_processes_give_the_serial_result(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import bayesclf as bc\n"
        "from sklearn.datasets import load_iris\n"
        "from sklearn.model_selection import cross_val_score\n"
        "X, y = load_iris(return_X_y=True)\n"
        "for jobs in (1, 2):\n"
        "    clf = bc.SoftmaxRegression(random_state=0)\n"
        "    print(cross_val_score(clf, X, y, cv=3, n_jobs=jobs, scoring='neg_log_loss').tolist())\n"
    )
    serial, parallel = run_python(script).splitlines()
    assert serial == parallel


@pytest.mark.long
def test_unpickled_fit_gives_the_same_results_in_a_new_process(tmp_path):
    fits = []
    for estimator_class in (bc.LogisticRegression, bc.QDA, bc.KNN):
        X, y = make_data_for(estimator_class)
        clf = estimator_class().fit(X, y)
        assert clf.model_["y"].name in clf.idata_.observed_data  # builds both, which the pickle must then survive
        fits.append((clf, X, clf.predict_proba(X), clf.summary()))
    (tmp_path / "fits").write_bytes(pickle.dumps(fits))
    code = (
        "import pickle, sys\n"
        "for clf, X, expected, summary in pickle.load(open(sys.argv[1], 'rb')):\n"
        "    print((clf.predict_proba(X) == expected).all() and clf.summary().equals(summary))"
    )
    assert run_python(code, tmp_path / "fits").split() == ["True"] * 3
