"""Test log-loss with default parameters on 30 public data sets, beside CatBoost and `LogisticRegressionCV`."""

import warnings

import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayesclf as bc

from .gam import predict_with_catboost, predict_with_linear_model
from .held_out_datasets import iterate_datasets
from .results import write_results
from .timing import print_table

TRAINING_ROW_COUNTS, TEST_ROW_COUNT = (200, 1000), 2000
PEERS = {"LogisticRegressionCV": predict_with_linear_model, "CatBoost": predict_with_catboost}


def split_dataset(X, y, row_count):
    return train_test_split(X, y, train_size=row_count, test_size=TEST_ROW_COUNT, stratify=y, random_state=0)


def predict_with_bayesclf(X, y, X_test):
    """Fit the default stack. Its probabilities are the weighted mean of its members', which are computed once."""
    stack = bc.StackedClassifier(random_state=0).fit(X, y)
    predictions = {name: clf.predict_proba(X_test) for name, clf in stack.classifiers_.items()}
    mixture = sum(weight * predictions[name] for name, weight in stack.weights_.items())
    return predictions | {"StackedClassifier": mixture}


def predict_with_peers(X, y, X_test):
    return {name: predict(X, y, X_test) for name, predict in PEERS.items()}


def score_dataset(name, label, X, y, row_count):
    """Yield a row of results for each classifier, on one split."""
    X, X_test, y, y_test = split_dataset(X, y, row_count)
    predictions = predict_with_bayesclf(X, y, X_test) | predict_with_peers(X, y, X_test)
    losses = {method: log_loss(y_test, probabilities) for method, probabilities in predictions.items()}
    case = {"data set": name, "label": label, "classes": y.max() + 1, "columns": X.shape[1], "training rows": row_count}
    for method, loss in losses.items():
        yield case | {"classifier": method, "test log-loss": loss, "ratio to CatBoost": loss / losses["CatBoost"]}


def main():
    warnings.simplefilter("ignore")
    cases = ((*dataset, row_count) for dataset in iterate_datasets() for row_count in TRAINING_ROW_COUNTS)
    table = pd.DataFrame(row for case in cases for row in score_dataset(*case))
    write_results("accuracy", table)
    print_table(table.pivot_table("ratio to CatBoost", "classifier", "training rows", aggfunc=gmean))
