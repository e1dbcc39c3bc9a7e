"""A level or value of one or two rows does not let a file without rows disclose the rest of those rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesclf as bc

ROW_COUNT = 80
ROWS = np.arange(ROW_COUNT)
RARE_COLUMNS = {
    "level": {"rare": np.where(ROWS == 0, "z", np.where(ROWS % 8 < 5, "b", "c"))},
    "reference level of two rows": {"rare": np.where(ROWS < 2, "a", np.where(ROWS % 8 < 5, "b", "c"))},
    "binary": {"rare": 1.0 * (ROWS != 0)},
    "mostly constant": {"rare": np.where(ROWS < 2, 1.0 + ROWS, 0)},
}
LEVEL_IN_CLASS = {"rare": np.where((ROWS == 0) | (ROWS % 4 == 1), "a", "b")}


def make_data(columns):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 3)), columns=["u", "v", "w"])
    return X.assign(**columns), ROWS % 2


@pytest.fixture
def save_and_load(tmp_path):
    def save_and_load(classifier, **settings):
        bc.save(classifier, tmp_path / "model.nc", **settings)
        return bc.load(tmp_path / "model.nc")

    return save_and_load


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("case", RARE_COLUMNS)
@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA, bc.LinearProbability])
def test_scatter_with_a_rare_value_needs_include_data(estimator_class, case, method, save_and_load):
    classifier = getattr(estimator_class(inference="map"), method)(*make_data(RARE_COLUMNS[case]))
    with pytest.raises(bc.StorageError, match=r"Columns 'rare' .* one or two rows.*include_data=True"):
        save_and_load(classifier)


@pytest.mark.parametrize(
    ("classifier", "columns", "weight"),
    [
        (bc.QDA(), LEVEL_IN_CLASS, None),
        (bc.LDA(weights="sampling"), RARE_COLUMNS["level"], np.where(ROWS == 0, 8.5, 1.5)),
        (bc.LDA(), {"rare": 1.0 * (ROWS > 40), "other": 1.0 * ((ROWS > 0) & (ROWS <= 40))}, None),
        (bc.LogisticRegression(degree=2, inference="map"), RARE_COLUMNS["level"], None),
        (bc.LogisticRegression(inference="classical"), RARE_COLUMNS["mostly constant"], None),
    ],
    ids=["level in a class", "large weight", "reference of dummies", "products", "classical covariance"],
)
def test_other_products_with_a_rare_value_need_include_data(classifier, columns, weight, save_and_load):
    with pytest.raises(bc.StorageError, match="Columns 'rare'"):
        save_and_load(classifier.fit(*make_data(columns), weight))


@pytest.mark.parametrize(
    ("estimator_class", "columns", "include_data"),
    [(bc.NaiveBayes, RARE_COLUMNS["level"], False), (bc.LDA, LEVEL_IN_CLASS, False), (bc.QDA, LEVEL_IN_CLASS, True)],
)
def test_other_fits_with_a_rare_level_are_saved(estimator_class, columns, include_data, save_and_load):
    X, y = make_data(columns)
    classifier = estimator_class(inference="map").fit(X, y)
    assert_allclose(save_and_load(classifier, include_data=include_data).predict_proba(X), classifier.predict_proba(X))


def test_weighted_lda_stores_no_scatter_of_a_class_with_a_rare_level(save_and_load):
    X, y = make_data(LEVEL_IN_CLASS)
    weight = np.random.default_rng(1).uniform(1, 2, ROW_COUNT)
    classifier = bc.LDA(draws=10, weights="sampling").fit(X, y, weight)
    loaded = save_and_load(classifier)
    first, second = loaded.state_.statistics.scatter / loaded.state_.statistics.counts[:, None, None]
    assert_allclose(first, second)
    assert_allclose(loaded.predict_proba(X), classifier.predict_proba(X))
    continued, expected = (fitted.partial_fit(X, y, sample_weight=weight) for fitted in (loaded, classifier))
    assert_allclose(continued.predict_proba(X), expected.predict_proba(X))


@pytest.mark.long
@pytest.mark.parametrize("estimator_class", [bc.LDA, bc.QDA])
def test_file_has_one_scatter_if_one_row_is_incomplete(estimator_class, save_and_load):
    """The difference between the scatters of two imputations is a multiple of the row."""
    X, y = make_data({"site": np.where(ROWS % 4 < 2, "a", "b")})
    X.loc[0, "u"] = np.nan
    classifier = estimator_class(draws=50, random_state=0).fit(X, y)
    loaded = save_and_load(classifier)
    model = loaded.fit_.model
    features, sd = model.feature_indices, model.statistics.sd[model.feature_indices]
    assert not model.imputations
    for statistics in (model.statistics, loaded.state_.statistics):
        assert_allclose(
            statistics.scatter[:, features][..., features], model.expected_statistics.scatter * np.outer(sd, sd)
        )
        assert_allclose(statistics.scatter[:, 3:, 3:], classifier.state_.statistics.scatter[:, 3:, 3:])
    assert_allclose(loaded.predict_proba(X), classifier.predict_proba(X))
    assert_allclose(loaded.predict_proba_draws(X), classifier.predict_proba_draws(X))
    pd.testing.assert_frame_equal(loaded.summary(), classifier.summary())


@pytest.mark.long
@pytest.mark.parametrize("case", RARE_COLUMNS)
def test_regression_stores_no_covariance_with_a_rare_value(case, save_and_load):
    """Exchanging the other columns of the rare row with those of a row of its class changes no stored covariance."""
    X, y = make_data(RARE_COLUMNS[case])
    exchanged = X.copy()
    exchanged.iloc[[0, 4], :3] = X.iloc[[4, 0], :3].to_numpy()
    first, second = (
        save_and_load(bc.LogisticRegression(inference="map").fit(table, y)).fit_.model for table in (X, exchanged)
    )
    assert_allclose(first.design.copula.precision, second.design.copula.precision, atol=1e-8)


@pytest.mark.long
def test_gam_stores_no_product_with_a_rare_value(save_and_load):
    X, y = make_data(RARE_COLUMNS["binary"])
    classifier = save_and_load(bc.GAM(inference="map").fit(X, y))
    model = classifier.fit_.model
    is_rare = [sources == ("rare",) for term in model.design.terms for sources in term.column_sources]
    assert any(is_rare)
    assert_allclose(model.covariance[1:][is_rare], 0, atol=1e-12)
    products = model.design.terms[3]
    has_rare_factor = ["rare" in sources for sources in products.column_sources]
    assert any(has_rare_factor)
    factor_means = products.factors.build_matrix(classifier.encode(X.assign(rare=1.0))).mean(0)
    expected = factor_means[products.pairs].prod(0)
    assert_allclose(products.means[has_rare_factor], expected[has_rare_factor], atol=1e-10)
