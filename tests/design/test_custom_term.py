"""A term that is defined outside the package works in a formula as a built-in one does."""

import pickle

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

from ..helpers import render_report
from .helpers import fit_formula, make_table

FORMULA = "y ~ x + hinge(z)"


@bc.register_term("hinge")
class Hinge(bc.TransformTerm):
    def fit(self, values):
        self.knot = np.median(values)

    def transform(self, values):
        return np.maximum(values - self.knot, 0)


@bc.register_term("harmonics")
class Harmonics(bc.TransformTerm):
    def transform(self, time, frequency):
        return np.c_[np.sin(frequency * time), np.cos(frequency * time)]


@bc.register_term("positive_only")
class PositiveOnly(bc.TransformTerm):
    def transform(self, values):
        return np.where(values > 0, values, np.nan)


@pytest.fixture(scope="module")
def table():
    table = make_table()
    hinge = np.maximum(table["z"] - table["z"].median(), 0)
    noise = np.random.default_rng(1).logistic(size=len(table))
    return table.assign(precomputed=hinge, y=(table["x"] + 2 * hinge + noise > 1).astype(int))


@pytest.fixture(scope="module")
def bayesian_fit(table):
    return fit_formula(FORMULA, table, "auto")


@pytest.fixture(scope="module")
def classical_fits(table):
    return fit_formula(FORMULA, table, "classical"), fit_formula("y ~ x + precomputed", table, "classical")


def test_classical_summary_equals_that_of_the_precomputed_column(classical_fits):
    actual, expected = classical_fits
    assert_allclose(actual.summary(), expected.summary(), rtol=0, atol=1e-8)


def test_new_rows_are_transformed_with_the_training_knot(table, classical_fits):
    actual, expected = classical_fits
    new_rows = table.nlargest(5, "z")
    assert_allclose(actual.predict_proba(new_rows[["x", "z"]]), expected.predict_proba(new_rows), rtol=0, atol=1e-8)


def test_goodness_of_fit_equals_that_of_the_precomputed_column(classical_fits):
    actual, expected = classical_fits
    assert_allclose(actual.goodness_of_fit(), expected.goodness_of_fit())


def test_term_may_have_several_columns_and_numeric_arguments(table):
    actual = fit_formula("y ~ harmonics(log(k), 2)", table, "classical").summary()
    precomputed = table.assign(sine=np.sin(2 * np.log(table["k"])), cosine=np.cos(2 * np.log(table["k"])))
    assert list(actual.index[1:]) == ["harmonics(log(k), 2)[1]", "harmonics(log(k), 2)[2]"]
    assert_allclose(actual, fit_formula("y ~ sine + cosine", precomputed, "classical").summary(), rtol=0, atol=1e-8)


def test_default_prior_gives_an_interval_that_covers_the_coefficient(bayesian_fit):
    assert bayesian_fit.prior_ == "weak"
    assert 0 < bayesian_fit.summary().loc["hinge(z)", "lower"] < 2 < bayesian_fit.summary().loc["hinge(z)", "upper"]


@pytest.mark.parametrize(("prior", "tolerance"), [("normal", 1e-6), ("weak", 0.1), ("shrinkage", 0.1)])
def test_term_has_the_prior_of_a_numeric_feature(table, prior, tolerance):
    """The robust priors scale a feature by its robust standard deviation, and the term by its ordinary one."""
    actual, expected = (fit_formula(formula, table, prior=prior) for formula in (FORMULA, "y ~ x + precomputed"))
    assert_allclose(actual.coef_, expected.coef_, rtol=tolerance)


def test_priors_accepts_the_name_of_the_term(table):
    summary = fit_formula(FORMULA, table, priors={"hinge(z)": (0.5, 1e-4)}).summary()
    assert summary.loc["hinge(z)", "estimate"] == pytest.approx(0.5, abs=1e-4)


def test_term_combines_with_smooths_and_random_effects(table):
    summary = fit_formula("y ~ s(x) + hinge(z) + (1 | f)", table).summary()
    assert summary.loc["hinge(z)", "estimate"] == pytest.approx(2, abs=0.7)


def test_missing_arguments_are_imputed(table):
    incomplete = table.assign(z=table["z"].mask(table.index % 10 == 0))
    assert np.isfinite(fit_formula(FORMULA, incomplete).predict_proba(incomplete)).all()


def test_effects_attributes_the_term_to_its_feature(table, bayesian_fit):
    assert (bc.effects(bayesian_fit, table, "z")["lower"] > 0).all()


def test_explain_equals_that_of_the_precomputed_column(table, classical_fits):
    actual, expected = (bc.explain(classifier, table[:3])["estimate"] for classifier in classical_fits)
    assert_allclose(actual, expected, atol=1e-8)


def test_loo_prefers_the_model_with_the_term(table, bayesian_fit):
    assert bayesian_fit.loo().elpd > fit_formula("y ~ x", table, "laplace").loo().elpd + 5


def test_report_names_the_term(table, bayesian_fit, tmp_path):
    test_table = make_table(100)
    _, page = render_report(bayesian_fit, test_table, test_table["y"], tmp_path)
    assert "hinge(z)" in page


def test_pickled_classifier_predicts_the_same(table, bayesian_fit):
    restored = pickle.loads(pickle.dumps(bayesian_fit))
    assert_allclose(restored.predict_proba(table), bayesian_fit.predict_proba(table))


def test_save_raises_storage_error(bayesian_fit, tmp_path):
    with pytest.raises(bc.StorageError, match=r"hinge\(z\) in formula is computed by the class Hinge"):
        bc.save(bayesian_fit, tmp_path / "fit.nc")


def test_dask_input_raises(table):
    with pytest.raises(bc.UnavailableError, match="in memory"):
        fit_formula(FORMULA, dd.from_pandas(table, npartitions=2))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("Hinge(z)", "no function 'Hinge'. Did you mean 'hinge'"),
        ("hinge(x, z)", "positional arguments of its transform"),
        ("x * hinge(z)", "as a separate term"),
        ("hinge(2)", "no column of X"),
        ("hinge(empty)", "missing in every row"),
        ("hinge(f)", "needs numbers"),
        ("positive_only(z)", "PositiveOnly.transform must return finite values"),
    ],
)
def test_invalid_call_raises_data_error(table, terms, message):
    with pytest.raises(bc.DataError, match=message):
        fit_formula(f"y ~ {terms}", table.assign(empty=np.nan))


@pytest.mark.parametrize("name", ["log", "s", "two words", Hinge])
def test_invalid_name_cannot_be_registered(name):
    with pytest.raises(ValueError, match="must be an identifier that is not a built-in"):
        bc.register_term(name)


def test_function_cannot_be_registered():
    with pytest.raises(TypeError, match="subclass of TransformTerm"):
        bc.register_term("exponential")(np.exp)


def test_design_matrix_is_the_concatenation_of_every_type_of_term(table):
    classifier = fit_formula("y ~ x * z + s(x) + hinge(z) + C(site) + (0 + z | f)", table.assign(site=table.index % 12))
    design, rows = classifier.fit_.model.design, classifier.fit_.rows
    matrices = [
        term.build_matrix(design.apply_transforms(rows) if term.uses_model_frame else rows) for term in design.terms
    ]
    assert len({type(term) for term in design.terms}) == 6
    assert_allclose(design.build_matrix(rows).toarray(), np.column_stack([np.ones(len(rows)), *matrices]))
