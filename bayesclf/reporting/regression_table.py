"""A regression's table for a paper: the rows and events of each level, reference rows, and odds ratios with limits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.encoded import EncodedData
from ..inspection.intervals import compute_wald_limits, get_residual_dof, summarise_draws
from ..inspection.joint_tests import compute_joint_tests
from ..inspection.model_terms import ModelTerm, list_model_terms, require_linear_model
from ..inspection.reference_rows import get_discrete_values
from ..inspection.sparse_input import unwrap_named_classifier
from ..inspection.term_contrasts import format_group_names
from ..models.base import LinearPredictorModel
from ..models.glm.model import RegressionModel
from ..models.glm.ordinal import OrdinalModel
from ..results.fit import Fit
from ..results.joint_table import require_joint_table
from ..results.parameter_table import ParameterTable
from ..utils.arrays import Array
from ..utils.formatting import format_class_label
from ..utils.validation import check_choice, check_in_range, check_integer
from .markup import WRITERS, TextTable

_MIN_DISPLAYED_PROBABILITY = 0.001  # the convention of medical journals
_MAX_FIXED_POINT_VALUE = 1e6  # from here on, an exponent is shorter
_MAX_DIGITS = 12


def format_table(classifier: Any, style: str = "markdown", *, prob: float = 0.95, digits: int = 2) -> str:
    """Format a regression as a table for a paper.

    Each level of a factor has its rows, its events and its odds ratio against the reference level. Each term has the
    tail probability of `compute_joint_tests` with `test_type=3`, which tests the estimates that are shown. With more
    than two unordered classes, each class is compared with the first. Without the logit link, the table has
    coefficients. Unlike `report`, it withholds no small count.

    Parameters
    ----------
    classifier : estimator
        A fitted regression or `LinearProbability`, or a pipeline that ends in one. If it does not have its training
        rows, the table has no counts.
    style : {"markdown", "html", "latex"}, default="markdown"
        The markup language. Names and levels are escaped, and LaTeX needs no package.
    prob : float, default=0.95
        The probability of the intervals.
    digits : int, default=2
        The number of decimals. An interval has more if it needs them to distinguish its limits. An odds
        ratio that would round to 0 has an exponent.

    Returns
    -------
    str
        The table, with a note that says how to read it.

    Raises
    ------
    UnavailableError
        If the classifier is not a regression, is a `GAM`, or has neither a posterior nor standard errors.

    Examples
    --------
    >>> import pandas as pd, bayesclf as bc
    >>> X = pd.DataFrame({"arm": ["control"] * 4 + ["treated"] * 4})
    >>> classifier = bc.LogisticRegression(inference="classical").fit(X, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> print(bc.format_table(classifier))  # doctest: +ELLIPSIS
    | Term | Level | Rows | Events | Odds ratio (95% CI) | p |
    | :-- | :-- | --: | --: | --: | --: |
    | arm | control | 4 | 1 | reference | 0.178 |
    |  | treated | 4 | 3 | 9.00 (0.37 to 220.93) |  |
    <BLANKLINE>
    Estimates are for class 1 against 0. ...
    """
    check_choice("style", style, WRITERS)
    check_in_range("prob", prob, 0, 1)
    check_integer("digits", digits, 0)
    estimator = unwrap_named_classifier(classifier)
    fit, model = estimator.fit_, require_linear_model(estimator.fit_.model, "format_table")
    builder = _TableBuilder(fit, model, require_joint_table(fit, "format_table"), prob, digits)
    tail_probabilities, terms = compute_joint_tests(estimator, test_type=3).iloc[:, -1], list_model_terms(fit, model)
    blocks = [list(builder.generate_rows(term)) for term in terms]
    blocks += [[["non-linear part", *[""] * (len(builder.header) - 3)]] for _ in model.design.splines]
    rows = []
    for (name, probability), (first_row, *other_rows) in zip(tail_probabilities.items(), blocks, strict=True):
        rows += [[str(name), *first_row, format_tail_probability(probability)], *(["", *row, ""] for row in other_rows)]
    return WRITERS[style](TextTable(builder.header, rows, 2, " ".join(builder.generate_notes(terms))))


def format_tail_probability(probability: float) -> str:
    """Format a p-value or a contour probability to three decimals."""
    if probability < _MIN_DISPLAYED_PROBABILITY:
        return f"<{_MIN_DISPLAYED_PROBABILITY}"
    return "" if np.isnan(probability) else f"{probability:.3f}"


@dataclass(frozen=True)
class _TableBuilder:
    """The cells of `format_table` that are between a term's name and its tail probability."""

    fit: Fit
    model: LinearPredictorModel
    parameters: ParameterTable
    prob: float
    digits: int

    @property
    def _has_odds_ratios(self) -> bool:
        return isinstance(self.model, RegressionModel) and self.model.link.is_logit

    @cached_property
    def _class_indices(self) -> list[int]:
        """The reference class, then the classes that are compared with it. Empty for ordered classes."""
        schema = self.fit.schema
        return [] if isinstance(self.model, OrdinalModel) else list(range(len(schema.classes)))[:: schema.sign]

    @cached_property
    def _frame_rows(self) -> EncodedData | None:
        return None if self.fit.rows is None else self.model.design.apply_transforms(self.fit.rows)

    @cached_property
    def _class_suffixes(self) -> list[str]:
        """What distinguishes the headings of each compared class."""
        classes = self.fit.schema.classes[self._class_indices[1:]]
        return [f": {label}" for label in classes] if len(classes) > 1 else [""]

    @cached_property
    def header(self) -> list[str]:
        """The heading of every column."""
        counts = ["Rows", *(f"Events{suffix}" for suffix in self._class_suffixes if self._class_indices)]
        quantity = "Odds ratio" if self._has_odds_ratios else "Coefficient"
        interval, tail = ("CrI", "Contour probability") if self.fit.posterior else ("CI", "p")
        estimates = [f"{quantity}{suffix} ({100 * self.prob:g}% {interval})" for suffix in self._class_suffixes]
        return ["Term", "Level", *(counts if self._frame_rows is not None else []), *estimates, tail]

    def generate_rows(self, term: ModelTerm) -> Iterator[list[str]]:
        """Yield the label, counts and estimates of each level or coefficient of `term`."""
        statistics, column = self.model.design.statistics, term.variables[0]
        estimates = [self._format_estimates(rows) for rows in term.rows.T]
        is_column = len(term.variables) == 1 and column in statistics.schema.names
        values = get_discrete_values(statistics, column) if is_column else None
        if values is not None and (column in statistics.schema.levels or values == [0, 1]):
            levels = statistics.schema.levels.get(column, (0, 1))
            estimates = [["reference"] * len(self._class_suffixes), *estimates]
            counts = self._count_by_level(column, len(levels))
            yield from ([str(level), *row, *cells] for level, row, cells in zip(levels, counts, estimates, strict=True))
            return
        is_smoothed = any(column == spline.column for spline in self.model.design.splines.values())
        blank_counts = [""] * (len(self.header) - 3 - len(self._class_suffixes))
        for name, cells in zip(self.fit.summary_index.get_level_values("term")[term.rows[0]], estimates, strict=True):
            label = name if name != term.name else "linear part, per unit" if is_smoothed else "per unit"
            if name in self.model.design.level_intercept_names:
                label += " (odds, not a ratio)" if self._has_odds_ratios else " (intercept)"
            yield [label, *blank_counts, *cells]

    def _count_by_level(self, column: Any, level_count: int) -> list[list[str]]:
        """Format each level's number of rows, then of each compared class. Only count weights multiply a row."""
        if (rows := self._frame_rows) is None:
            return [[]] * level_count
        codes = self.model.design.statistics.schema.get_column(rows, column)
        is_observed = (codes >= 0) & (codes < level_count)
        weights = np.ones(len(rows)) if rows.has_sampling_weights else rows.weights
        counts = np.zeros((level_count, len(self.fit.schema.classes)))
        np.add.at(counts, (codes[is_observed].astype(int), rows.labels[is_observed]), weights[is_observed])
        return [[f"{count:,.10g}" for count in (row.sum(), *row[self._class_indices[1:]])] for row in counts]

    def _format_estimates(self, rows: Array) -> list[str]:
        """Format a coefficient's interval for each compared class, given its `(outcome,)` rows of `summary`."""
        draws = self.parameters.draws.iloc[:, rows].to_numpy()
        if (root := self.parameters.covariance_root) is not None:
            standard_errors = np.linalg.norm(root[:, rows], axis=0)
            summary = np.vstack([draws, compute_wald_limits(self.fit, draws[0], standard_errors, self.prob)])
        else:
            if len(rows) == len(self._class_indices):  # the coefficients sum to zero over the classes
                draws = draws[:, self._class_indices[1:]] - draws[:, self._class_indices[:1]]
            summary = np.array(list(summarise_draws(self.fit, draws, self.prob).values()))
        with np.errstate(over="ignore"):
            return list(map(self._format_interval, np.exp(summary.T) if self._has_odds_ratios else summary.T))

    def _format_interval(self, values: Array) -> str:
        """Format "estimate (lower to upper)", with the fewest decimals from `digits` that distinguish the three."""
        for digits in range(self.digits, max(self.digits, _MAX_DIGITS) + 1):
            texts = [f"{value:z.{digits}{'f' if abs(value) < _MAX_FIXED_POINT_VALUE else 'e'}}" for value in values]
            if len(set(texts)) == len(set(values)):
                break
        if self._has_odds_ratios:
            texts = [text if float(text) else f"{value:.1e}" for text, value in zip(texts, values, strict=True)]
        return "{} ({} to {})".format(*texts)

    def _has_basis_functions(self, term: ModelTerm) -> bool:
        """Return whether `term` is one numeric variable with several coefficients, such as `rcs(x)` or `poly(x, 2)`."""
        if len(term.variables) > 1 or term.rows.shape[1] == 1:
            return False
        design, first_name = self.model.design, self.fit.summary_index.get_level_values("term")[term.rows[0, 0]]
        return (
            term.variables[0] not in design.statistics.schema.levels and first_name not in design.level_intercept_names
        )

    def generate_notes(self, terms: list[ModelTerm]) -> Iterator[str]:
        """Yield the sentences below the table."""
        fit, model = self.fit, self.model
        if isinstance(model, OrdinalModel):
            yield f"Estimates are for a higher class, in the {model.event_name}."
        else:
            reference, *others = map(format_class_label, fit.schema.classes[self._class_indices])
            yield f"Estimates are for {f'class {others[0]}' if len(others) == 1 else 'each class'} against {reference}."
        yield "Each is adjusted for all other terms."
        if groups := format_group_names(model.design.random_effects):
            yield f"They are conditional on the group effects of {groups}."
        if any(len(term.variables) > 1 for term in terms):
            yield "A term within an interaction is estimated where the other variables are 0 or at their reference."
            # Without its main effects, as in `0 + f:g` or `f + f:x`, a product has odds or odds ratios by level.
            main_effects = {term.variables[0] for term in terms if len(term.variables) == 1}
            if self._has_odds_ratios and all(main_effects.issuperset(term.variables) for term in terms):
                yield "An interaction's estimate is a ratio of odds ratios."
        for term in filter(self._has_basis_functions, terms):
            yield f"The rows of {term.name} are basis functions, and cannot be interpreted separately."
        if fit.rows is not None and fit.rows.has_missing:
            yield "Estimates include the rows with missing values, and a term's counts omit the rows that lack it."
        if fit.rows is not None and fit.rows.has_sampling_weights and np.ptp(fit.rows.weights):
            yield "Estimates are weighted, and counts are not."
        if fit.design_dof is not None:
            yield f"Intervals and tests are design-based; the design has {fit.design_dof:,.10g} degrees of freedom."
            if not fit.posterior and (residual_dof := get_residual_dof(fit)) != fit.design_dof:
                yield f"They use the {residual_dof:,.10g} residual degrees of freedom."
        if fit.posterior:
            yield "CrI: credible interval. Contour probability: posterior mass outside the term's contour through 0."
        else:
            yield "CI: confidence interval. p: Wald test that all of the term's coefficients are 0."
