"""The design of a linear model: an intercept and a tuple of terms, which map rows to a design matrix."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from .. import limits
from ..data.encoded import Dataset, EncodedData, sum_batches
from ..data.outliers import Outliers, add_extremes, find_outlier_rows, find_outliers
from ..data.statistics import SufficientStatistics, compute_dataset_statistics
from ..exceptions import DataError
from ..linalg.design_matrix import DenseMatrix, DesignMatrix, IndexedMatrix
from ..linalg.sparse_design_matrix import SparseDesignMatrix
from ..utils.arrays import Array, build_slices, compute_gram_matrix, safe_divide, safe_log
from ..utils.parallel import parallel_for, split_rows
from .formula.expressions import Expression
from .formula.model_frame import ModelFrame
from .imputation.copula import Copula
from .imputation.covariate_model import CovariateModel
from .imputation.domain import Domain
from .imputation.group_imputations import GroupImputations
from .imputation.imputations import Imputations
from .sparse_columns import build_sparse_columns, compute_implicit_offsets, impute_centres
from .terms.base import IndexedTerm, Term
from .terms.linear import LinearTerm
from .terms.polynomial import PolynomialTerm
from .terms.pooled_factor import PooledFactorTerm
from .terms.random_effect import RandomEffectTerm
from .terms.spline import SplineTerm

# An outlier this many ranges of the other values away would cost their standardised differences three digits.
_EXTREME_OUTLIER_DISTANCE = 1000
_MIN_BATCH_ROWS = 1024  # empirical: trades the memory of a batch against the overhead of building its matrix


@dataclass(frozen=True)
class Design:
    """The columns of a design matrix: the intercept, and then those of each term.

    Under a formula without an intercept, the first column is 0, so its coefficient has no effect and is not reported.

    Attributes
    ----------
    terms : tuple of Term
        The linear term, the other dense terms, and last the indexed terms.
    max_abs_value : float
        An estimate of the largest absolute entry, where outliers were excluded from the scales; otherwise 1.
    frame : ModelFrame or None
        The transforms of a formula.
    copula : Copula or None
        Imputes the rows that `covariate_model` cannot.
    covariate_model : CovariateModel or None
        The distribution of the features that are missing in some training rows.
    group_imputations : GroupImputations or None
        The candidate values of the training groups that lack a group-level feature.
    """

    terms: tuple[Term, ...]
    max_abs_value: float = 1.0
    frame: ModelFrame | None = None
    copula: Copula | None = None
    covariate_model: CovariateModel | None = None
    group_imputations: GroupImputations | None = None

    @classmethod
    def from_statistics(cls, statistics: SufficientStatistics) -> Self:
        """Build the design that has only a linear term."""
        return cls((LinearTerm.from_statistics(statistics),))

    def add_terms(self, *terms: Term) -> Self:
        """Return the design with `terms` added. Dense ones are inserted before the indexed terms."""
        return replace(self, terms=tuple(sorted((*self.terms, *terms), key=lambda term: term.is_indexed)))

    def __len__(self) -> int:
        return int(self.term_slices[-1][1].stop)

    @cached_property
    def term_slices(self) -> list[tuple[Term, slice]]:
        """Each term, with the slice of its columns."""
        return list(zip(self.terms, build_slices(map(len, self.terms), start=1), strict=True))

    @cached_property
    def dense_slices(self) -> list[tuple[Term, slice]]:
        """The entries of `term_slices` whose terms are not indexed."""
        return [(term, columns) for term, columns in self.term_slices if not term.is_indexed]

    @cached_property
    def indexed_slices(self) -> list[tuple[IndexedTerm, slice]]:
        """The entries of `term_slices` whose terms are indexed."""
        return self._select_slices(IndexedTerm)  # type: ignore[type-abstract]

    @cached_property
    def pooled_factor_slices(self) -> list[tuple[PooledFactorTerm, slice]]:
        """The entries of `term_slices` whose terms are pooled factors."""
        return self._select_slices(PooledFactorTerm)

    @cached_property
    def random_effect_slices(self) -> list[tuple[RandomEffectTerm, slice]]:
        """The entries of `term_slices` whose terms are random effects."""
        return self._select_slices(RandomEffectTerm)

    def _select_slices[T: Term](self, term_class: type[T]) -> list[tuple[T, slice]]:
        return [(term, columns) for term, columns in self.term_slices if isinstance(term, term_class)]

    @property
    def linear_term(self) -> LinearTerm:
        """The first term."""
        return cast(LinearTerm, self.terms[0])

    @property
    def pooled_factors(self) -> list[PooledFactorTerm]:
        """The terms that are pooled factors."""
        return [term for term, _ in self.pooled_factor_slices]

    @property
    def random_effects(self) -> list[RandomEffectTerm]:
        """The terms that are random effects."""
        return [term for term, _ in self.random_effect_slices]

    @property
    def splines(self) -> dict[str, SplineTerm]:
        """The terms that are splines, by name."""
        return {term.name: term for term, _ in self._select_slices(SplineTerm)}

    @property
    def statistics(self) -> SufficientStatistics:
        """The statistics of the training data or, under a formula, of its model frame."""
        return self.linear_term.statistics

    @property
    def n_dense(self) -> int:
        """The number of columns before the indexed terms, including the intercept."""
        return int(self.dense_slices[-1][1].stop)

    @property
    def is_indexed(self) -> bool:
        """Whether any term is indexed."""
        return self.terms[-1].is_indexed

    @property
    def is_sparse(self) -> bool:
        """Whether the matrix is a `SparseDesignMatrix`. The other terms are then cut points and pooled factors."""
        return self.statistics.schema.is_sparse

    @cached_property
    def implicit_offsets(self) -> Array:
        """The `offsets` of the `SparseDesignMatrix`."""
        return np.pad(compute_implicit_offsets(self.linear_term), (0, len(self) - 1 - len(self.linear_term)))

    @property
    def is_penalised(self) -> bool:
        """Whether any term is defined by its prior, so that there is no maximum-likelihood fit."""
        return any(term.is_penalised for term in self.terms)

    @property
    def degree(self) -> int:
        """2 if there are squares or products of the linear term's columns, and otherwise 1."""
        return max(term.degree for term in self.terms)

    @property
    def has_offset(self) -> bool:
        """Whether the formula has an offset."""
        return self.frame is not None and bool(self.frame.offsets)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is 1, rather than 0."""
        return self.frame is None or self.frame.has_intercept

    @property
    def level_intercept_names(self) -> list[str]:
        """The rows of `summary` that are intercepts of levels, as in `0 + g`, rather than differences."""
        return list(map(str, self.frame.level_intercepts if self.frame else ()))

    @cached_property
    def level_intercept_columns(self) -> Array:
        """The indices of the indicators that replace the intercept, as in `0 + g`."""
        names = set(self.frame.level_intercepts if self.frame else ())
        return 1 + np.flatnonzero([sources[0] in names for sources in self.linear_term.column_sources])

    @cached_property
    def centred(self) -> Self:
        """The design with an intercept and with all columns centred."""
        if self.frame is None or self.has_intercept:
            return self
        return replace(self, frame=replace(self.frame, has_intercept=True, level_intercepts=()))

    @cached_property
    def column_shifts(self) -> Array:
        """The dense columns minus those of `centred`, which is a constant for each.

        Centring would add an intercept, so it is undone. If indicators replace the intercept, they absorb the centring
        of the other columns, and only their own is undone.
        """
        shifts = -self.centred.to_original_scale(np.eye(self.n_dense, len(self)))[0]
        is_shifted = np.isin(np.arange(self.n_dense), [0, *self.level_intercept_columns])
        return shifts * (is_shifted | (not len(self.level_intercept_columns))) * (not self.has_intercept)

    def to_centred(self, coefficients: Array) -> Array:
        """Convert `(..., column)` coefficients to those of `centred` that have the same linear predictor."""
        if self.has_intercept:
            return coefficients
        intercept = coefficients[..., : self.n_dense] @ self.column_shifts + coefficients[..., 0]
        return np.concatenate([intercept[..., None], coefficients[..., 1:]], axis=-1)

    def with_unscaled_level_intercepts(self) -> Self:
        """Give the indicators that replace the intercept a scale of 1, even where a level has no rows or all rows."""
        if self.has_intercept:
            return self
        inverse_scales = self.linear_term.inverse_scales.copy()
        inverse_scales[self.level_intercept_columns - 1] = 1
        return replace(self, terms=(replace(self.linear_term, inverse_scales=inverse_scales), *self.terms[1:]))

    @property
    def inverse_scales(self) -> Array:
        """The change in each dense column per original unit."""
        return np.concatenate([[1], *(term.inverse_scales for term, _ in self.dense_slices)])

    @property
    def column_names(self) -> list[str]:
        """The name of each column."""
        return ["intercept", *(name for term in self.terms for name in term.column_names)]

    @property
    def reported_names(self) -> list[str]:
        """The names of the intercept and coefficients of `to_original_scale`. Main effects are in feature order."""
        schema = self.statistics.schema
        other_names = (name for term, _ in self.dense_slices[1:] for name in term.reported_names)
        return ["intercept", *schema.get_encoded_names(schema.non_reference_indices), *other_names]

    @property
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        """For each column, the columns of `X` that it is a function of."""
        frame_sources = {} if self.frame is None else self.frame.sources
        sources: list[tuple[Hashable, ...]] = [()]
        for term in self.terms:
            if frame_sources and term.uses_model_frame:
                sources += [sum((frame_sources[name] for name in names), ()) for names in term.column_sources]
            else:
                sources += term.column_sources
        return [tuple(dict.fromkeys(names)) for names in sources]

    @property
    def spline_features(self) -> dict[str, Hashable]:
        """The column of `X` that each spline is a function of, by the spline's name."""
        return {name: self.frame.sources[term.column][0] for name, term in self.splines.items() if self.frame}

    @property
    def expressions(self) -> list[Expression]:
        """All expressions that a formula evaluates on the columns of `X`."""
        frame_columns = () if self.frame is None else (*self.frame.numeric_columns, *self.frame.offsets)
        return [value for _, value in frame_columns] + [value for term in self.terms for value in term.expressions]

    def apply_transforms(self, rows: EncodedData) -> EncodedData:
        """Return the rows of the model frame or, without a formula, `rows` itself."""
        return rows if self.frame is None else self.frame.apply(rows)

    @cached_property
    def domain(self) -> Domain | None:
        """The rows on which the formula's transforms are defined, if any of them has a restricted domain."""
        if self.frame is None:
            return None
        term_expressions = ((term.name, value) for term in self.terms for value in term.expressions)
        return Domain.from_expressions(
            self.frame.schema, (*self.frame.numeric_columns, *self.frame.offsets, *term_expressions)
        )

    def can_impute(self, rows: EncodedData) -> bool:
        """Return whether `impute_rows` has a model for all of `rows`."""
        is_modelled = self.covariate_model is not None and self.covariate_model.can_impute(rows).all()
        return bool(is_modelled) or self.copula is not None or self.is_sparse

    def locate_group_rows(self, rows: EncodedData) -> Array:
        """Return each row's index among the groups of `group_imputations`, or -1."""
        return np.full(len(rows), -1) if self.group_imputations is None else self.group_imputations.locate_rows(rows)

    def _impute_group_rows(self, rows: EncodedData, positions: Array) -> Imputations:
        """Impute `rows` under each candidate of their groups at `positions`."""
        assert self.group_imputations is not None
        imputations = self.impute_rows(self.group_imputations.expand_rows(rows, positions))
        candidate_probabilities = self.group_imputations.probabilities[:, positions].ravel()
        log_weights = safe_log(imputations.probabilities * candidate_probabilities[imputations.sources])
        sources = imputations.sources % len(rows)
        return Imputations(imputations.rows, sources, log_weights)[sources.argsort(kind="stable")]

    def impute_rows(self, rows: EncodedData) -> Imputations:
        """Return the weighted imputations of `rows`. Those of a complete row are copies of it."""
        if self.is_sparse:
            return Imputations.from_complete_rows(self.impute_mode(rows))
        if not self.can_impute(rows):
            raise DataError(
                "Some values are missing (NaN or blank), and this fit cannot integrate them out: it is classical, or "
                "it has neither its training rows nor an imputation model. Fill in the missing values, or fit again."
            )
        is_modelled = self.covariate_model.can_impute(rows) if self.covariate_model else np.zeros(len(rows), bool)
        results, positions = [], self.locate_group_rows(rows)
        uses_copula, is_modelled = ~is_modelled & (positions < 0), is_modelled & (positions < 0)
        if len(indices := np.flatnonzero(positions >= 0)):
            results.append((indices, self._impute_group_rows(rows[indices], positions[indices])))
        if self.covariate_model is not None and is_modelled.any():
            results.append((np.flatnonzero(is_modelled), self.covariate_model.impute(rows[is_modelled])[0]))
        if self.copula is not None and uses_copula.any():
            imputations = self.copula.impute(rows[uses_copula])
            valid = self.domain.find_valid(rows[uses_copula], imputations) if self.domain else slice(None)
            results.append((np.flatnonzero(uses_copula), imputations[valid]))
        return Imputations.interleave(replace(rows, was_missing=rows.missing_mask), results)

    def compute_loadings(self, imputations: Imputations) -> Array:
        """Return the `(direction, imputation)` loadings of `imputations` on the covariate model's coefficients."""
        if self.covariate_model is None:
            return np.zeros((0, len(imputations)))
        return self.covariate_model.compute_loadings(imputations)

    def with_covariate_shift(self, shift: Array | None) -> Self:
        """Return the design for a subset of the training rows, where the other rows have the `(direction,)` `shift`.

        None omits the uncertainty of the covariate model, for a subset whose complement accounts for it.
        """
        if (model := self.covariate_model) is not None:
            model = (
                model.with_fixed_coefficients()
                if shift is None
                else replace(model, base_shift=model.base_shift + shift)
            )
        return replace(self, covariate_model=model)

    def impute_mode(self, rows: EncodedData) -> EncodedData:
        """Return training `rows`, each with its most probable imputation."""
        if not rows.has_missing:
            return rows
        if self.is_sparse:
            return impute_centres(self.statistics, rows)
        if self.covariate_model is not None:
            rows = self.group_imputations.fill_mode(rows) if self.group_imputations else rows
            return replace(self.covariate_model.impute_mode(rows), was_missing=rows.missing_mask)
        assert self.copula is not None
        return self.copula.impute(rows, use_median=True).rows

    def compute_offset(self, rows: EncodedData) -> Any:
        """Return the sum of the formula's offsets in each row, or 0 without a formula."""
        return 0.0 if self.frame is None else self.frame.compute_offset(rows)

    def _fill_dense_columns(self, rows: EncodedData, frame_rows: EncodedData, out: Array) -> None:
        out[:, 0] = 1
        for term, columns in self.dense_slices:
            term.fill_matrix(frame_rows if term.uses_model_frame else rows, out[:, columns])
        if not self.has_intercept:
            out += self.column_shifts

    def _add_indexed_columns(self, rows: EncodedData, frame_rows: EncodedData, dense: Array) -> DesignMatrix:
        if not self.is_indexed:
            return DenseMatrix(dense)
        indices, values = [], []
        for term, columns in self.indexed_slices:
            term_indices, term_values = term.build_entries(frame_rows if term.uses_model_frame else rows)
            indices.append(columns.start + term_indices)
            values.append(term_values)
        has_slopes = any(term.has_slopes for term, _ in self.indexed_slices)
        return IndexedMatrix(dense, np.concatenate(indices, 1), len(self), np.hstack(values) if has_slopes else None)

    def _build_sparse_matrix(self, rows: EncodedData) -> SparseDesignMatrix:
        """Store the linear term, the zero columns of any cut points, and the indicators of the indexed terms."""
        values = build_sparse_columns(self.linear_term, rows, self.implicit_offsets[: len(self.linear_term)])
        values.resize(len(rows), self.n_dense - 1)
        if isinstance(indexed := self._add_indexed_columns(rows, rows, np.empty((len(rows), 0))), IndexedMatrix):
            values = sparse.hstack([values, indexed.indicators[:, self.n_dense :]], format="csr")
        return SparseDesignMatrix(np.ones((len(rows), 1)), values, self.implicit_offsets)

    def build_batch_matrix(self, rows: EncodedData) -> DesignMatrix:
        """Return the design matrix of one batch of complete rows, in the calling thread."""
        if self.is_sparse:
            return self._build_sparse_matrix(rows)
        frame_rows = self.apply_transforms(rows)
        dense = self.statistics.schema.allocate_matrix(frame_rows, self.n_dense)
        self._fill_dense_columns(rows, frame_rows, dense)
        return self._add_indexed_columns(rows, frame_rows, dense)

    def build_matrix(self, rows: EncodedData) -> DesignMatrix:
        """Return the design matrix of any number of complete rows, in parallel and within the memory limit."""
        if self.is_sparse:
            return self._build_sparse_matrix(rows)
        hint = "Merge rare levels, use fewer columns, or pass a Dask DataFrame with small partitions."
        limits.check_memory("The expanded columns", len(rows) * self.n_dense - rows.numeric.size, hint)
        frame_rows = self.apply_transforms(rows)
        dense = self.statistics.schema.allocate_matrix(frame_rows, self.n_dense)
        parallel_for(
            lambda batch: self._fill_dense_columns(rows[batch], frame_rows[batch], dense[batch]),
            split_rows(len(rows), self.n_dense),
        )
        return self._add_indexed_columns(rows, frame_rows, dense)

    def sum_over_rows(self, dataset: Dataset, compute_sum: Callable[[Any, Array], Array]) -> Array:
        """Add up `compute_sum(design_matrix, sample_weight)` over batches of rows, after modal imputation."""

        def sum_batch(rows: EncodedData) -> Array:
            return compute_sum(self.build_batch_matrix(self.impute_mode(rows)), rows.weights)

        return sum_batches(dataset, sum_batch, self.n_dense, _MIN_BATCH_ROWS)

    def compute_covariance(self, dataset: Dataset) -> Array:
        """Return the weighted covariance matrix of the dense columns."""
        gram = self.centred.sum_over_rows(dataset, lambda matrix, weights: compute_gram_matrix(matrix.dense, weights))
        moments = gram / gram[0, 0]
        return moments - np.outer(moments[0], moments[0])

    def compute_mean_offset(self, dataset: Dataset) -> float:
        """Return the weighted mean of the offset, over the rows in which it is not missing."""

        def sum_offsets(rows: EncodedData) -> Array:
            offsets = self.compute_offset(rows)
            return np.array([np.nan_to_num(offsets), ~np.isnan(offsets)]) @ rows.weights

        return float(safe_divide(*dataset.map_reduce(sum_offsets, operator.add))) if self.has_offset else 0.0

    def make_linear_predictor(self, coefficients: Array) -> Callable[[EncodedData], Array]:
        """Return a function from rows to `(..., row)` predictors, without the offset, for `(..., column)` inputs."""
        flat = coefficients.reshape(-1, len(self))
        shape = coefficients.shape[:-1]
        linear_term = self.linear_term
        # For a plain linear term and few coefficient vectors, building the matrix would cost more than the product.
        is_plain = len(self.terms) == 1 and type(linear_term) is LinearTerm and not (self.frame or self.is_sparse)
        if is_plain and len(flat) <= len(self):
            slopes = flat[:, 1:] * linear_term.inverse_scales
            predict = self.statistics.make_linear_function(slopes, flat[:, 0], linear_term.encoded_indices)
            return lambda rows: predict(rows).reshape(*shape, len(rows))
        flat = np.asfortranarray(flat) if self.is_indexed or self.is_sparse else flat  # a column's draws are contiguous
        return lambda rows: self.build_batch_matrix(rows).compute_predictors(flat).reshape(*shape, len(rows))

    def to_original_scale(self, coefficients: Any, concatenate: Callable[..., Any] = np.concatenate) -> tuple[Any, Any]:
        """Convert `(..., column)` coefficients to the intercept and the coefficients of `reported_names`.

        For PyTensor variables, pass PyTensor's `concatenate`.
        """
        linear, *others = (term.to_original_scale(coefficients[..., columns]) for term, columns in self.dense_slices)
        pooled = [term.to_original_scale(coefficients[..., columns]) for term, columns in self.pooled_factor_slices]
        intercept = coefficients[..., 0] + sum(term.intercept_shift for term in (linear, *others, *pooled))
        main_effects = linear.coefficients + sum(term.linear_shift for term in others)
        if not self.has_intercept:
            is_level = np.isin(1 + np.flatnonzero(self.linear_term.is_reported), self.level_intercept_columns)
            centring = intercept + (coefficients[..., : self.n_dense] * self.column_shifts).sum(-1)
            intercept, main_effects = 0 * abs(intercept), main_effects + centring[..., None] * is_level
        if pooled:
            indices = [self.linear_term.encoded_indices[self.linear_term.is_reported]]
            indices += [term.encoded_indices[1:] for term in self.pooled_factors]
            main_effects = concatenate([main_effects, *(term.coefficients for term in pooled)], axis=-1)
            main_effects = main_effects[..., np.concatenate(indices).argsort()]
        return intercept, concatenate([main_effects, *(term.coefficients for term in others)], axis=-1)

    def rescale_for_extreme_outliers(self, dataset: Dataset) -> Self:
        """Exclude from the scales any outliers so extreme that the other rows' differences would lose precision."""
        dataset = dataset if self.frame is None else dataset.map_partitions(self.frame.apply)
        extreme_outliers = {
            self.statistics.schema.numeric_names.index(outliers.column): outliers
            for outliers in find_outliers(add_extremes(self.statistics, dataset), None)
            if outliers.relative_distance > _EXTREME_OUTLIER_DISTANCE
        }
        return self.rescale_without_outliers(dataset, extreme_outliers) if extreme_outliers else self

    def rescale_without_outliers(self, dataset: Dataset, outliers: dict[int, Outliers]) -> Self:
        """Standardise by the rows of the model frame `dataset` that have none of `outliers`, keyed by numeric index."""
        inliers = dataset.map_partitions(lambda rows: rows[~find_outlier_rows(outliers, rows)])
        inlier_statistics = compute_dataset_statistics(self.statistics.schema, inliers)
        linear_term = LinearTerm.from_statistics(replace(inlier_statistics, counts=self.statistics.counts))
        other_terms = (
            replace(term, factors=linear_term).standardise(inliers) if isinstance(term, PolynomialTerm) else term
            for term in self.terms[1:]
        )
        range_ratio = max(
            float(np.ptp([*column.values, column.low])) / (column.high - column.low) for column in outliers.values()
        )
        design = replace(self, terms=(linear_term, *other_terms), max_abs_value=range_ratio**self.degree)
        return design.with_unscaled_level_intercepts()


def find_dependent_columns(gram: Array, tolerance: float = 1e-11) -> Array:
    """Return the indices of columns that are linear combinations of the others, by pivoted Cholesky of `gram`."""
    inverse_norms = safe_divide(np.ones(1), np.sqrt(gram.diagonal()))
    _, pivots, rank, _ = lapack.dpstrf(gram * inverse_norms * inverse_norms[:, None], tol=tolerance)
    return np.sort(pivots[rank:] - 1)
