"""A text pipeline whose document-term matrix is fitted as an array."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import bayesclf as bc


def fit_pipeline(document_count, word_count):
    rng = np.random.default_rng(0)
    documents = [
        " ".join(f"word{index}" for index in row) for row in rng.integers(word_count, size=(document_count, 3))
    ]
    documents[0] += " surname"
    y = np.arange(document_count) % 2
    pipeline = make_pipeline(CountVectorizer(), bc.LogisticRegression(inference="map")).fit(documents, y)
    assert not pipeline[-1].fit_.schema.is_sparse
    return pipeline, documents, y


@pytest.mark.parametrize("shape", [(100, 8), (1300, 110)])
def test_explain_and_effects_name_the_words(shape):
    pipeline, documents, _ = fit_pipeline(*shape)
    assert "word3" in bc.explain(pipeline, documents[:1]).index.get_level_values("column")
    assert set(bc.effects(pipeline, documents[:100], "word3").index.get_level_values("column")) == {"word3"}


@pytest.mark.parametrize(
    ("classifier", "expected"),
    [
        (bc.OrdinalRegression(inference="map", order=[0, 1, 2]), "word0"),
        (bc.LogisticRegression(inference="map", degree=2), "x1"),
        (bc.GAM(inference="map"), "x1"),
    ],
)
def test_explain_names_the_words_unless_terms_are_derived(classifier, expected):
    _, documents, _ = fit_pipeline(100, 4)
    class_count = 3 if isinstance(classifier, bc.OrdinalRegression) else 2
    pipeline = make_pipeline(CountVectorizer(), classifier).fit(documents, np.arange(100) % class_count)
    assert expected in bc.explain(pipeline, documents[:1]).index.get_level_values("column")


@pytest.mark.long
def test_report_does_not_name_a_rare_word(tmp_path):
    bc.report(*fit_pipeline(100, 8), tmp_path / "report.html")
    assert "surname" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("wrapper_class", [bc.ConformalClassifier, bc.RecalibratedClassifier])
def test_wrapper_says_how_to_vectorise_documents(wrapper_class):
    pipeline, documents, y = fit_pipeline(100, 8)
    with pytest.raises(bc.DataError, match=r"list of documents.*pipeline\[:-1\].transform"):
        wrapper_class(pipeline).fit(documents, y)
