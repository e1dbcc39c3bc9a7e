"""Cross-validation: the assignment of rows to folds, and the pooling of out-of-fold predictions."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ..data.dask import is_dask
from ..data.duplicates import estimate_copy_count
from ..data.factors import factorise, get_indices
from ..data.labels import Labels
from ..data.preprocessing import LevelsByColumn
from ..data.sparse import Matrix, convert_to_sparse, stack_columns, stack_sparse_columns
from ..data.survey import SurveyDesign, convert_fpc_to_fractions
from ..data.table import convert_features_to_pandas, take_rows
from ..estimators.base import Classifier
from ..estimators.column_search import repeat_search
from ..estimators.formulas import find_factor_levels, select_named_columns
from ..estimators.state import TermSearch
from ..exceptions import DataError, UnavailableError
from ..utils.arrays import Array, group_identical_rows
from ..utils.formatting import format_values
from ..utils.progress import track_progress
from .columns import list_column_names, name_count_classes, read_groups
from .evaluation_data import EvaluationData, FoldInfo, RowIndexMap, get_sample_weight, normalise_weights
from .predictions import (
    Predictions,
    concatenate_predictions,
    mark_known_groups,
    predict_probabilities,
    read_labelled_rows,
)
from .sampling_input import SamplingInput, get_classifier_design
from .wrappers import (
    get_estimator_to_fit,
    get_final_estimator,
    get_sample_weight_keyword,
    has_attributes,
    is_fitted_classifier,
)

_WEIGHT_COLUMN = "(sampling weight)"
_MAX_EXPANDED_ROWS = 1_000_000  # bounds the memory of a frequency table that is expanded for another library
_MAX_UNIT_COUNT = 2_000_000  # bounds memory; above it, a unit of a frequency table has several observations


class _FoldAssignment(NamedTuple):
    """The folds of *sampling units*. A unit is a row, a set of duplicate rows, or one observation of a counted row."""

    unit_weights: sparse.csr_array  # (unit, row): the weight of each row that belongs to each unit
    splits: list[tuple[Array, Array]]  # the training and the test units of each fold
    scheme: str
    duplicate_weight: Array | None  # (row,): the total weight of the row's unit, if units are sets of duplicates

    def iterate_weights(self) -> Iterator[list[Array]]:
        """Yield the `(row,)` training weights and test weights of each fold."""
        for split in self.splits:
            yield [np.bincount(units, minlength=self.unit_weights.shape[0]) @ self.unit_weights for units in split]


def _assign_folds(
    X: Any, y: Array, weight: Array, are_counts: bool, cv: Any, seed: int, groups: Array | None
) -> _FoldAssignment:
    """Split rows with the class indices `y` according to `cv`.

    Groups stay in one fold, and so do duplicate rows if they are copies of one observation. Otherwise each
    observation in a count is assigned separately. A `cv` that lists row indices is applied to the rows as they are.
    """
    from sklearn.model_selection import PredefinedSplit  # slow to import

    is_splitter = has_attributes(cv, "split")
    lists_rows = isinstance(cv, PredefinedSplit) or not (isinstance(cv, int | np.integer) or is_splitter)
    units = rows = np.arange(len(y))  # with `entries`, the coordinate format of `unit_weights`
    entries, unit_y, duplicate_weight = weight, y, None
    if not lists_rows and groups is None:
        values, has_counts = _encode_rows(X), are_counts and weight.max() > 1
        _, row_ids = group_identical_rows(values, y[:, None].astype(float))
        has_duplicates = row_ids.max() + 1 < len(y) or has_counts
        copy_count = estimate_copy_count(values, y, weight if has_counts else None) if has_duplicates else 1
        if copy_count == np.inf:  # separating equal rows by label would make each predict the wrong label of the other
            units, _ = pd.factorize(group_identical_rows(values)[1])
            unit_y, duplicate_weight = y[np.unique(units, return_index=True)[1]], np.bincount(row_ids, weight)[row_ids]
        elif copy_count > 1 and not (has_counts and weight.sum() > _MAX_UNIT_COUNT):
            if has_counts:
                rows, entries = np.repeat(rows, weight.astype(int)), np.ones(int(weight.sum()))
            units = _group_copies(row_ids[rows], int(copy_count))
            unit_y = y[rows[np.unique(units, return_index=True)[1]]]
            duplicate_weight = np.full(len(y), copy_count) if has_counts else np.bincount(units, weight)[units]
        elif has_counts:
            unit_counts = np.ceil(weight * min(1, _MAX_UNIT_COUNT / weight.sum())).astype(int)
            units, rows = np.arange(unit_counts.sum()), np.repeat(rows, unit_counts)
            entries, unit_y = (weight / unit_counts)[rows], y[rows]
    splits = _split_units(cv, unit_y, seed, groups)
    if isinstance(cv, int | np.integer):
        scheme = f"{len(splits)}-fold cross-validation" + ("" if groups is None else " of whole groups")
    else:
        scheme = f"cross-validation in {len(splits)} folds" + (f" ({type(cv).__name__})" if is_splitter else "")
    return _FoldAssignment(sparse.csr_array((entries, (units, rows))), splits, scheme, duplicate_weight)


def _group_copies(row_ids: Array, copy_count: int) -> Array:
    """Return a unit index for each row, such that a unit has `copy_count` rows with equal `row_ids`."""
    ranks = np.argsort(np.argsort(row_ids, kind="stable"))  # each id's frequency is a multiple of `copy_count`
    return pd.factorize(ranks // copy_count)[0]


def _encode_rows(X: Any) -> Matrix:
    """Return a float matrix whose rows are equal where those of `X` are. It is sparse if any column of `X` is."""
    if sparse.issparse(X):
        return convert_to_sparse(X)
    X = convert_features_to_pandas(X)
    frame = pd.DataFrame(X if isinstance(X, pd.DataFrame | list) else np.reshape(X, (len(X), -1)))
    is_sparse = np.array([isinstance(dtype, pd.SparseDtype) and dtype.kind in "fiub" for dtype in frame.dtypes], bool)
    if is_sparse.any():
        sparse_columns: list[Any] = [column.array for _, column in frame.iloc[:, is_sparse].items()]
        return stack_columns(
            [stack_sparse_columns(sparse_columns, len(frame)), _encode_rows(frame.iloc[:, ~is_sparse])]
        )
    if all(dtype.kind in "fiub" for dtype in frame.dtypes):
        return frame.to_numpy(float, na_value=np.nan)
    columns = (column.map(repr) if column.dtype == object else column for _, column in frame.items())
    return np.array([column.factorize()[0] for column in columns], dtype=float).T


def _split_units(cv: Any, y: Array, seed: int, groups: Array | None) -> list[tuple[Array, Array]]:
    """Return and validate the training and the test indices of each fold that has test units."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

    if isinstance(cv, int | np.integer):
        max_folds = np.bincount(y).min() if groups is None else len(np.unique(groups))
        if not 2 <= cv <= max_folds:
            cause = f"the rarest class has {max_folds} row(s)" if groups is None else f"there are {max_folds} group(s)"
            raise DataError(f"cv={cv} folds cannot be made, since {cause}. Use 2 <= cv <= {max_folds}, or loo().")
        cv = (StratifiedKFold if groups is None else StratifiedGroupKFold)(cv, shuffle=True, random_state=seed % 2**32)
    units = np.arange(len(y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored|The least populated class")
        splits = [(units[train], units[test]) for train, test in check_cv(cv).split(y, y, groups) if units[test].size]
    if not splits:
        raise DataError("cv holds out no rows. Use a number of folds, or one of scikit-learn's splitters.")
    clusters = units if groups is None else groups
    for train, test in splits:
        is_chronological = train.max(initial=-1) < test.min()  # a group's earlier rows may then be used for training
        if not is_chronological and np.isin(clusters[test], clusters[train]).any():
            raise DataError(
                f"A fold of cv tests on {'rows' if groups is None else 'groups'} that it also trains on. Use a number "
                "of folds, or a splitter such as GroupKFold or LeaveOneGroupOut."
            )
        if len(np.unique(y[train])) < 2:
            raise DataError("A fold of cv would be fitted to just one class. Use fewer, or stratified, folds.")
    return splits


class CrossValidator:
    """Labelled rows that are split into folds once, to evaluate any number of classifiers on the same folds.

    The parameters are those of `evaluate`, and `sampling` from `read_sampling`. Its `apply` clusters the results.
    """

    def __init__(self, X: Any, y: Any, sampling: SamplingInput, cv: Any, seed: int) -> None:
        if is_dask(X):
            raise UnavailableError("cv needs a table in memory. Hold out some partitions and evaluate on those.")
        self.sample_X, self.sampling, self.cv, self.seed = X, sampling, cv, seed
        weight, weight_type, groups = sampling.sample_weight, sampling.weight_type, sampling.groups
        self.X, self.labels = read_labelled_rows(X, y, weight, weight_type)
        self.row_map = RowIndexMap.from_input(X, self.labels.row_indices)
        self.weight = get_sample_weight(self.labels)
        _, self.weighting = normalise_weights(self.weight, weight_type)
        self.are_counts = self.weighting.reading != "sampling"
        self.group_codes = read_groups(self.row_map, groups)
        self.group_labels = None if groups is None else np.asarray(self.row_map.align_column(groups, "groups"))
        self._assignment: _FoldAssignment | None = None  # from the columns of the first classifier

    def predict_out_of_fold(self, classifier: Any) -> EvaluationData:
        """Fit a clone of `classifier` in each fold, repeating the search of `stepwise` or `reduce_model`."""
        if isinstance(self.cv, str):
            raise UnavailableError(
                f"cv={self.cv!r} is not a number of folds or a splitter. Only evaluate takes 'bootstrap'."
            )
        (X, search), y = self._select_columns(classifier), self.labels.codes
        assignment = self._assignment = self._assignment or _assign_folds(
            X, y, self.weight, self.are_counts, self.cv, self.seed, self.group_codes
        )
        template, X, labels = self._prepare_refits(classifier, X, search)
        in_sample_folds = _choose_in_sample_folds(assignment)
        in_sample_scores, fold_results = np.full((len(y), len(labels.classes)), np.nan), []
        folds = track_progress(range(len(assignment.splits)), "Cross-validating")
        for fold, (train_weight, test_weight) in zip(folds, assignment.iterate_weights(), strict=True):
            fitted = self._fit_fold(template, X, labels, train_weight, search)
            test_rows, train_rows = np.flatnonzero(test_weight), np.flatnonzero(in_sample_folds == fold)
            test_X = take_rows(X, test_rows)
            fold_results.append(
                (
                    test_rows,
                    test_weight[test_rows],
                    predict_all_classes(fitted, test_X, labels.classes),
                    mark_known_groups(fitted, test_X),
                    np.bincount(y, train_weight, len(labels.classes)),
                )
            )
            if len(train_rows):
                in_sample_scores[train_rows], _ = predict_all_classes(fitted, take_rows(X, train_rows), labels.classes)
        data = self._pool_folds(fold_results, assignment, in_sample_scores, search)
        return replace(data, variance_inflation=_compute_variance_inflation(data))

    def _select_columns(self, classifier: Any) -> tuple[Any, TermSearch | None]:
        """Return the columns that a refit of `classifier` needs, and the search that it must repeat."""
        X = self.sampling.select_features(classifier, self.X)
        if not is_fitted_classifier(classifier):
            return X, None
        return _select_fitted_columns(classifier, X), classifier.state_.search

    def _prepare_refits(self, classifier: Any, X: Any, search: TermSearch | None) -> tuple[Any, Any, Labels]:
        """Return the template, the rows and the labels that `_fit_fold` takes."""
        labels = _recode_count_classes(classifier, self.labels)
        template, X = self._adapt_design(clone(classifier), X)
        return self._configure_template(template, classifier, X, labels, search), X, labels

    def fit_all_rows(self, classifier: Any) -> Any:
        """Fit a clone of `classifier` to every row, with the weights passed as they are in a fold."""
        return self._fit_fold(classifier, self.X, self.labels, self.weight, None)

    def _pool_folds(
        self,
        fold_results: list[Any],
        assignment: _FoldAssignment,
        in_sample_scores: Array,
        search: TermSearch | None,
    ) -> EvaluationData:
        """Concatenate the folds. A row that is held out several times divides its weight among those entries."""
        rows_by_fold, weights, predictions, known_groups, class_weights = zip(*fold_results, strict=True)
        rows, weight = np.concatenate(rows_by_fold), np.concatenate(weights)
        probabilities, log_probabilities = concatenate_predictions(predictions)
        fold_index = np.repeat(np.arange(len(rows_by_fold)), list(map(len, rows_by_fold)))
        training_sizes = np.sum(class_weights, axis=1, keepdims=True)
        repeat_count = np.maximum(np.bincount(rows, weight)[rows] / self.weight[rows], 1)
        multiplicity = np.ones(len(rows)) if self.are_counts else repeat_count
        if assignment.duplicate_weight is not None:
            observation_weight = np.minimum(self.weight, 1) if self.are_counts else self.weight
            multiplicity = multiplicity * (assignment.duplicate_weight / observation_weight)[rows]
        group_terms = sorted(set(known_groups[0]).intersection(*known_groups))  # a search may vary the formula
        data = EvaluationData(
            self.labels.classes,
            self.labels.codes[rows],
            weight / repeat_count * self.weighting.factor,
            self.weighting,
            probabilities,
            log_probabilities=log_probabilities,
            folds=FoldInfo(
                fold_index,
                in_sample_scores=np.where(np.isnan(in_sample_scores[rows]), probabilities, in_sample_scores[rows]),
                class_proportions=(class_weights / training_sizes)[fold_index],
                held_out_fraction=1 - training_sizes.mean() / self.weight.sum(),
                scheme=assignment.scheme,
                selection=search.describe() if search else None,
            ),
            multiplicity=multiplicity,
            row_map=self.row_map._replace(rows=self.row_map.rows[rows]),
            known_groups={name: np.concatenate([masks[name] for masks in known_groups]) for name in group_terms},
        )
        # If some rows are never held out, `take` recomputes the sample size.
        return data if len(np.unique(rows)) == len(self.weight) else data.take(np.arange(len(rows)))

    def _adapt_design(self, template: Any, X: Any) -> tuple[Any, Any]:
        """Let the design of `template` accept a fold, which may have a stratum with one cluster, or few clusters."""
        estimator, survey = get_estimator_to_fit(template), self.sampling.survey
        if not isinstance(estimator, Classifier) or (design := get_classifier_design(estimator)) is None:
            return template, X
        fold_design = replace(design, lonely_clusters="adjust")
        if survey is not None:
            fold_design = replace(fold_design, dof=design.dof or survey.sample.dof or None)
        if design.weights is None and design.fpc is not None:  # its weights depend on the rows that a fold lacks
            sample_X, rows = convert_features_to_pandas(self.sample_X), self.row_map.rows
            if estimator is template:
                X = X.assign(**{_WEIGHT_COLUMN: fold_design.resolve(sample_X).weights[rows]})
                fold_design = replace(fold_design, weights=_WEIGHT_COLUMN)
            else:  # a pipeline may drop a new column
                _check_fpc_is_replaceable(estimator, design, list_column_names(sample_X))
                X = take_rows(convert_fpc_to_fractions(sample_X, fold_design), rows)
        estimator.set_params(design=fold_design)
        return template, X

    def _configure_template(
        self, template: Any, classifier: Any, X: Any, labels: Labels, search: TermSearch | None
    ) -> Any:
        """Make `template`, a clone of `classifier`, treat each fold's weights, levels and outliers as those of all."""
        if not isinstance(estimator := get_estimator_to_fit(template), Classifier):
            return template
        is_fitted = is_fitted_classifier(get_final_estimator(classifier))
        weight_type = "counts" if self.are_counts and get_classifier_design(estimator) is None else "sampling"
        estimator.set_params(**(search.params if search else {}) | {"weights": weight_type})
        if estimator is template and not is_fitted:
            estimator.check(
                X, _decode_labels(labels, slice(None)), None if self._has_explicit_weights(template) else labels.weight
            )
        levels = _find_levels(convert_features_to_pandas(X), estimator.get_params().get("formula"))
        estimator.prepare_for_cross_validation(levels, is_checked=is_fitted or estimator is template)
        return template

    def _has_explicit_weights(self, template: Any) -> bool:
        """Return whether `template` reads the weights from the columns of its design."""
        return self.sampling.survey is not None and get_classifier_design(template) is not None

    def _fit_fold(
        self, template: Any, X: Any, labels: Labels, weight: Array, search: TermSearch | None, rows: Array | None = None
    ) -> Any:
        """Fit a clone of `template` to `rows`, or by default to those whose training `weight` is positive."""
        is_foreign, requested = not isinstance(template, Classifier), set()
        has_metadata = labels.weight is not None or self.group_labels is not None
        if is_foreign and has_metadata and get_config()["enable_metadata_routing"]:
            requested = get_routing_for_object(template).consumes("fit", ["sample_weight", "groups"])
        rows = np.flatnonzero(weight) if rows is None else rows
        sample_weight: Array | None = (
            None if self._has_explicit_weights(template) or (weight[rows] == 1).all() else weight[rows]
        )
        is_expandable = self.are_counts and not (weight % 1).any() and weight.sum() <= _MAX_EXPANDED_ROWS
        if is_foreign and is_expandable and "sample_weight" not in requested:  # so that every step uses the counts
            rows, sample_weight = np.repeat(rows, weight[rows].astype(int)), None
        X, y = take_rows(X, rows), _decode_labels(labels, rows)
        if search is not None:
            return repeat_search(search, template, X, y, sample_weight)
        metadata = (
            {"groups": self.group_labels[rows]} if self.group_labels is not None and "groups" in requested else {}
        )
        if sample_weight is None:
            return clone(template).fit(X, y, **metadata)
        if metadata or "sample_weight" in requested:
            return clone(template).fit(X, y, sample_weight=sample_weight, **metadata)
        if not has_fit_parameter(final := get_estimator_to_fit(template), "sample_weight"):
            raise UnavailableError(f"{type(final).__name__} takes no sample_weight, so cv cannot fit it to these rows.")
        with config_context(enable_metadata_routing=False):
            return clone(template).fit(X, y, **{get_sample_weight_keyword(template): sample_weight})


def _check_fpc_is_replaceable(estimator: Classifier, design: SurveyDesign, names: list[Any]) -> None:
    """Raise `UnavailableError` unless the columns of `design` are among `names`, and `fpc` is not in the formula."""
    formula = estimator.get_params().get("formula")
    features = select_named_columns(formula, names) if isinstance(formula, str) else []
    if not set(design.columns) <= set(names) or set(features) & set(np.array(design.fpc, object, ndmin=1)):
        raise UnavailableError(
            f"cv cannot derive the weights of design={design!r} from fpc in a pipeline or search that renames the "
            "design's columns, or whose formula names fpc. Name a column of weights in SurveyDesign(weights=)."
        )


def _select_fitted_columns(classifier: Classifier, X: Any) -> Any:
    """Return the columns of `X` that `classifier` was fitted to, or the candidates of its search."""
    search = classifier.state_.search
    X = convert_features_to_pandas(X if search is None else search.add_column_names(X))
    names = classifier.get_required_columns(list_column_names(X)) if search is None else search.candidates
    if isinstance(X, pd.DataFrame) and classifier.fit_.schema.has_names:
        indices = get_indices(names, X.columns.tolist())
        if (indices >= 0).all():
            return X.iloc[:, indices]
    if search is not None:
        raise DataError(
            "A search selected this classifier's terms, so each fold must repeat the selection. Pass all of the "
            f"candidates in X: {format_values(names)}."
        )
    return X


def _find_levels(X: Any, formula: str | None) -> LevelsByColumn:
    """Return the levels of each categorical column of `X`, and of each factor in `formula`."""
    formula_levels = find_factor_levels(formula, X) if formula is not None and isinstance(X, pd.DataFrame) else {}
    if isinstance(X, list) or (isinstance(X, np.ndarray) and X.dtype.kind in "OU"):
        X = pd.DataFrame(X).infer_objects()
    levels = {}
    for name, column in X.items() if isinstance(X, pd.DataFrame) else ():
        if column.dtype.kind in "OUb":
            with suppress(DataError):  # a pipeline may drop this column
                levels[name] = factorise(f"Column {name!r}", column).levels
    return levels | formula_levels


def _recode_count_classes(classifier: Any, labels: Labels) -> Labels:
    """Rename the classes to 1 and 0 if they name the arguments of `cbind`, so that each fold models the same event."""
    if (names := name_count_classes(classifier, labels.classes)) is None:
        return labels
    return replace(labels, classes=get_indices(labels.classes.tolist(), names.tolist()), is_declared=False, order=())


def _decode_labels(labels: Labels, rows: Array | slice) -> Any:
    """Return the labels of `rows` as an argument for `fit`, with any declared categories and order."""
    values = labels.classes[labels.codes[rows]]
    if not labels.is_declared:
        return values
    return pd.Categorical(values, pd.Index(labels.order or labels.classes, tupleize_cols=False), bool(labels.order))


def _choose_in_sample_folds(assignment: _FoldAssignment) -> Array:
    """Return for each row a fold that trains on it, or -1. The fold before the one that tests it is preferred."""
    folds, previous_train_weight = np.full(assignment.unit_weights.shape[1], -1), np.zeros(1)
    for fold, (train_weight, test_weight) in enumerate(assignment.iterate_weights()):
        folds[(previous_train_weight > 0) & (test_weight > 0)] = fold - 1
        folds[(folds < 0) & (train_weight > 0)] = fold
        previous_train_weight = train_weight
    return folds


def predict_all_classes(classifier: Any, X: Any, classes: Array) -> Predictions:
    """Predict a column for each of `classes`, with probability 0 for one that was absent from the training set."""
    columns = get_indices(classes.tolist(), classifier.classes_.tolist())
    probabilities, log_probabilities = predict_probabilities(classifier, X)
    return (
        np.where(columns >= 0, probabilities[:, columns], 0.0),
        None if log_probabilities is None else np.where(columns >= 0, log_probabilities[:, columns], -np.inf),
    )


def _compute_variance_inflation(data: EvaluationData) -> float:
    """Return `1 + optimism / variance` of the rows' log-losses, limited to [1, 2].

    Out-of-fold losses are correlated, because each row is in the training sets of the other folds. That adds
    approximately the optimism, the mean out-of-fold minus in-sample loss, to the variance of one row's loss. Losses
    are truncated at 10, so that one extreme row does not dominate.
    """
    assert data.folds is not None
    held_out, in_sample = (
        np.minimum(data.compute_log_losses(scores, data.y), 10) for scores in (data.scores, data.folds.in_sample_scores)
    )
    optimism = np.average(held_out - in_sample, weights=data.weight)
    variance = np.average((held_out - np.average(held_out, weights=data.weight)) ** 2, weights=data.weight)
    return 1 + float(np.clip(optimism / variance, 0, 1)) if variance else 1.0
