"""The greedy search of `stepwise`, which cross-validation repeats in each fold."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import clone

from .. import limits
from ..data.encoded import collect_rows
from ..data.levels import drop_unused_levels
from ..data.statistics import SufficientStatistics
from ..design.builder import DesignBuilder
from ..design.design import Design
from ..design.formula.expansion import Formula
from ..design.formula.selection import add_margins
from ..exceptions import DataError
from ..families.bernoulli import make_family
from ..fitting.maximum_likelihood import find_aliased_columns, get_criterion_penalties, maximise_likelihood
from ..fitting.selection import adjust_for_selection
from ..inference.optimize import Mode, compute_negative_hessian, find_mode
from ..linalg.hessians import check_hessian_memory
from ..models.glm.likelihood.builder import build_in_memory_likelihood
from ..models.glm.likelihood.complete import Likelihood
from ..utils.arrays import Array
from ..utils.progress import track_progress
from .base import Classifier
from .reduction import reduce_classifier
from .regression import LogisticRegression
from .state import ReductionSearch, StepwiseSearch, TermSearch
from .submodels import Submodels

type TermIndices = tuple[int, ...]  # ascending indices into the terms
type Step = tuple[str, int | None, float]  # the action, the index of its term, and the criterion after it
# Of Newton's method: iterations in all, of which only separation needs many, and between Hessians after a warm start.
_MAX_ITERATIONS, _HESSIAN_INTERVAL = 200, 8


def repeat_search(search: TermSearch, template: Classifier, X: Any, y: Any, weight: Any) -> Classifier:
    """Return the classifier that `search` gives for other data. `template` has the parameters `search.params`."""
    template = clone(template)._copy_with_params({"_has_selected_terms": False})
    if isinstance(search, ReductionSearch):
        return reduce_classifier(template.fit(X, y, weight), X, y, weight, search).classifier
    assert isinstance(search, StepwiseSearch)
    return search_columns(template, X, y, weight, search.criterion, search.direction)[0]


def search_columns(
    template: Classifier, X: Any, y: Any, weight: Any, criterion: str, direction: str
) -> tuple[Classifier, list[Hashable], pd.DataFrame, bool]:
    """Select terms of `template`, and fit a clone to them. The parameters are those of `stepwise`.

    Returns
    -------
    classifier, selected, path
        As in `Selection`. The classifier's `state_.search` describes the search.
    has_separation : bool
        Whether any candidate had no finite maximum-likelihood estimate.
    """
    submodels = Submodels(template, X, y, weight)
    statistics, names = submodels.data.statistics, [term.name for term in submodels.terms]
    _check_run_time(statistics, len(names), criterion, direction)
    if criterion != "loo" and submodels.data.unscaled_statistics.missing_weight.any():
        raise DataError(f"{criterion.upper()} needs complete rows, but X has missing values. Use criterion='loo'.")
    if submodels.formula is not None or submodels.params.get("priors"):  # a submodel would ignore an invalid key
        template.check(X, y, weight)

    def fit_candidate(indices: TermIndices) -> Classifier:
        return submodels.fit_submodel({names[j] for j in indices})

    margins = [{names.index(name) for name in term.margins} for term in submodels.terms]
    required = tuple(sorted(map(names.index, add_margins(submodels.terms, submodels.list_exposure_terms()))))
    deviance_class = _ColumnDeviance if submodels.formula is None else _FormulaDeviance
    with template._enter_operation("Selecting"):
        deviance = None if criterion == "loo" else deviance_class(submodels, criterion)
        search = _GreedySearch(deviance or (lambda terms, _: -2 * fit_candidate(terms).loo().elpd), margins, required)
        selected, steps = search.run(direction)
        selection_margins = {names[j]: margin for j, margin in search.compute_selection_margins(selected).items()}
    classifier = fit_candidate(selected)
    settings = StepwiseSearch(criterion, direction, candidates=statistics.schema.names, params=template._copy_params())
    fit = adjust_for_selection(classifier.fit_, selection_margins)
    classifier._set_fitted_state(replace(classifier.state_, fit=fit, search=settings))
    labels = list(map(submodels.get_label, names))
    path = pd.DataFrame(
        [(action, "" if j is None else labels[j], value) for action, j, value in steps],
        columns=["action", "column", "criterion"],
    ).rename_axis("step")
    return classifier, [labels[j] for j in selected], path, deviance is not None and deviance.has_separation


def _check_run_time(statistics: SufficientStatistics, term_count: int, criterion: str, direction: str) -> None:
    """Check a rough lower bound: one step of a forward search, or dropping a third of the terms in any other."""
    candidate_count = term_count if direction == "forward" else term_count**2 / 4
    element_count = statistics.n_rows * len(statistics.shift) * (len(statistics.counts) - 1)
    # Empirical orders of magnitude: a fixed cost, and a cost for each row and coefficient.
    candidate_nanoseconds = 1e8 + 1000 * element_count if criterion == "loo" else 1e6 + 10 * element_count
    limits.check_run_time(
        "The search",
        candidate_count * candidate_nanoseconds,
        "Use direction='forward', or prior='horseshoe' on all columns.",
    )


class _GreedySearch:
    """Adds or drops one term at a time, while `compute_criterion(candidate, parent)` falls.

    Term j needs the terms `margins[j]`, and those in `required` always stay.
    """

    def __init__(
        self,
        compute_criterion: Callable[[TermIndices, TermIndices | None], float],
        margins: list[set[int]],
        required: TermIndices,
    ) -> None:
        self.compute_criterion, self.margins, self.required = compute_criterion, margins, required
        self.values: dict[TermIndices, float] = {}

    def _evaluate_neighbours(self, selected: TermIndices, direction: str, label: str) -> dict[int, TermIndices]:
        """Map each term that can move in `direction` to the resulting terms, and add those to `values`."""
        terms = set(selected)
        droppable = terms.difference(self.required, *(self.margins[j] for j in selected))
        addable = {j for j, margins in enumerate(self.margins) if j not in terms and margins <= terms}
        movable = {"backward": droppable, "forward": addable, "both": droppable | addable}[direction]
        neighbours = {j: tuple(sorted(terms ^ {j})) for j in sorted(movable)}
        for neighbour in track_progress(neighbours.values(), label):
            if neighbour not in self.values:
                self.values[neighbour] = self.compute_criterion(neighbour, selected)
        return neighbours

    def _get_sort_key(self, terms: TermIndices) -> tuple[float, int]:
        return round(self.values[terms], 7), len(terms)  # a tie favours the smaller set, which drops a redundant term

    def run(self, direction: str) -> tuple[TermIndices, list[Step]]:
        """Return the selected terms, and the steps to them."""
        selected = self.required if direction == "forward" else tuple(range(len(self.margins)))
        self.values[selected] = self.compute_criterion(selected, None)
        steps: list[Step] = [("start", None, self.values[selected])]
        while True:
            neighbours = self._evaluate_neighbours(selected, direction, f"Step {len(steps)}")
            best = min(neighbours, key=lambda j: self._get_sort_key(neighbours[j]), default=None)
            if best is None or self._get_sort_key(neighbours[best]) >= self._get_sort_key(selected):
                return selected, steps
            steps.append(("drop" if best in selected else "add", best, self.values[neighbours[best]]))
            selected = neighbours[best]

    def compute_selection_margins(self, selected: TermIndices) -> dict[int, float]:
        """Return the increase of the criterion without each term that can be dropped from `selected`."""
        neighbours = self._evaluate_neighbours(selected, "backward", "Adjusting")
        return {j: self.values[terms] - self.values[selected] for j, terms in neighbours.items()}


class _PenalisedDeviance:
    """The criterion `−2 log L + penalty × coefficient count` of maximum-likelihood fits with the template's link."""

    def __init__(self, submodels: Submodels, criterion: str) -> None:
        self.class_counts, self.has_separation = submodels.data.statistics.counts, False
        self.penalty = get_criterion_penalties(self.class_counts.sum())[criterion]
        link = cast(LogisticRegression, submodels.template).get_link()
        self.family = make_family(len(self.class_counts), link, submodels.schema.sign)

    def _record_mode(self, mode: Mode) -> float:
        """Return the criterion at the maximum `mode`, and note whether it is finite."""
        self.has_separation |= mode.is_at_infinity
        return -2 * mode.value + self.penalty * mode.point.size


class _FormulaDeviance(_PenalisedDeviance):
    """The criterion of a formula's submodels. Each is coded anew, since a term's coding depends on the others."""

    def __init__(self, submodels: Submodels, criterion: str) -> None:
        super().__init__(submodels, criterion)
        formula = Formula.parse(submodels.formula, submodels.schema.names, checks_names=False)
        if formula.smooths or formula.groups:
            raise DataError(
                f"criterion={criterion!r} needs a maximum-likelihood fit, which the smooths and group terms of formula "
                "lack. Use criterion='loo', or reduce_model."
            )
        self.submodels = submodels
        self.statistics, self.dataset = drop_unused_levels(submodels.data.statistics, submodels.data.dataset)

    def __call__(self, terms: TermIndices, parent: TermIndices | None) -> float:
        """Return the criterion of `terms`."""
        text = self.submodels.format_formula({self.submodels.terms[j].name for j in terms})
        formula = Formula.parse(text, self.statistics.schema.names, checks_names=False)
        builder = DesignBuilder.from_formula(formula, self.statistics, self.dataset, drops_aliased=True)
        design = builder.build_design(lambda count: check_hessian_memory(count * self.family.n_contrasts))
        design = design.rescale_for_extreme_outliers(self.dataset)
        likelihood = build_in_memory_likelihood(design, self.family, collect_rows(self.dataset))
        return self._record_mode(maximise_likelihood(likelihood, self.class_counts, _MAX_ITERATIONS))


class _ColumnDeviance(_PenalisedDeviance):
    """The criterion of subsets of the columns of `X`, which share one design matrix."""

    def __init__(self, submodels: Submodels, criterion: str) -> None:
        super().__init__(submodels, criterion)
        statistics, rows = submodels.data.statistics, collect_rows(submodels.data.dataset)
        design = Design.from_statistics(statistics).rescale_for_extreme_outliers(submodels.data.dataset)
        self.likelihood = build_in_memory_likelihood(design, self.family, rows)
        # The column of X that each design column encodes, and -1 for the intercept.
        self.source_columns = np.r_[-1, statistics.schema.source_column[design.linear_term.encoded_indices]]
        self.is_full_rank = len(rows) > len(design) and not len(find_aliased_columns(self.likelihood))
        self.warm_starts: dict[TermIndices | None, Array] = {}  # finite estimates, with zeros for the omitted columns
        self.hessian_cache: dict[TermIndices | None, Array] = {}  # of the current parent only

    def __call__(self, columns: TermIndices, parent: TermIndices | None) -> float:
        """Return the criterion of `columns`, which differs from the set `parent` by one column."""
        is_included = np.isin(self.source_columns, (-1, *columns))
        likelihood = self.likelihood.with_design(self.likelihood.design.dense[:, is_included])
        is_free = np.tile(is_included, len(self.class_counts) - 1)
        mode = self._maximise_from_parent(likelihood, is_free, parent) if parent in self.warm_starts else None
        if mode is None or mode.is_at_infinity or not mode.converged:
            mode = maximise_likelihood(likelihood, self.class_counts, _MAX_ITERATIONS)
        if self.is_full_rank and not mode.is_at_infinity and likelihood.max_abs_value == 1:  # no extreme outliers
            self.warm_starts[columns] = np.zeros(len(is_free))
            self.warm_starts[columns][is_free] = mode.point
        return self._record_mode(mode)

    def _maximise_from_parent(self, likelihood: Likelihood, is_free: Array, parent: TermIndices | None) -> Mode:
        """Start at the maximum of the parent's quadratic approximation over the coefficients in `is_free`."""
        if parent not in self.hessian_cache:
            self.hessian_cache = {parent: compute_negative_hessian(self.likelihood, self.warm_starts[parent])}
        hessian_rows = self.hessian_cache[parent][is_free]
        start = np.linalg.solve(hessian_rows[:, is_free], hessian_rows @ self.warm_starts[parent])
        return find_mode(
            likelihood,
            start,
            max_iter=_MAX_ITERATIONS,
            refresh_interval=_HESSIAN_INTERVAL,
            initial_hessian=hessian_rows[:, is_free],
        )
