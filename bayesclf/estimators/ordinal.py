"""Regression for ordered labels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from ..data.encoded import EncodedData
from ..data.label_encoding import check_code_order, get_label_codes
from ..data.preprocessing import Preprocessor
from ..data.statistics import SufficientStatistics
from ..design.design import Design
from ..design.terms.auxiliary import CutPointIncrements
from ..exceptions import DataError
from ..families.cumulative import make_cumulative_family
from ..fitting.config import InferenceConfig
from ..models.glm.ordinal import OrdinalModel
from ..models.glm.prior.builder import PriorParams
from ..utils.arrays import Array
from ..utils.formatting import format_values
from .regression import LogisticRegression


@dataclass(kw_only=True, eq=False, repr=False)
class OrdinalRegression(LogisticRegression):
    """Bayesian cumulative link regression: P(y ≤ level) = F(cut point − linear predictor).

    F is the inverse of `link`, so the default is the proportional odds model. It also takes the parameters of
    `LogisticRegression`. Labels are an ordered category or numbers, or else need `order`.

    A key of `priors` may be a cut point, such as `"low|mid"`, with a "Normal", "StudentT" or "Cauchy" `Prior`. The
    joint prior of several is their product, restricted to ascending values. Cut points between two keys are uniform.

    Parameters
    ----------
    order : sequence or None, default None
        The labels, from lowest to highest. Set it inside `cross_val_predict` and scikit-learn's meta-estimators,
        which replace the labels by codes in sorted order.

    Examples
    --------
    >>> clf = OrdinalRegression(order=["low", "mid", "high"], inference="classical")
    >>> y = ["low"] * 2 + ["mid"] * 3 + ["high"] * 5
    >>> (clf.fit([[-1], [1]] * 10, y + y[::-1]).summary()["estimate"].round(4) + 0).to_dict()
    {'low|mid': -1.3863, 'mid|high': 0.0, 'x0': 0.0}
    """

    order: Sequence[Any] | None = None

    @override
    def _make_preprocessor(self) -> Preprocessor:
        return replace(super()._make_preprocessor(), order=self._validate_order())

    def _validate_order(self) -> tuple[Hashable, ...]:
        """Return `order` as a tuple of Python values; empty if it is None."""
        if self.order is None:
            return ()
        order = tuple(label.item() if isinstance(label, np.generic) else label for label in self.order)
        if isinstance(self.order, str | set) or len(set(order)) < max(len(order), 2):
            raise ValueError(
                f"order={self.order!r} is not a sequence of two or more distinct labels. "
                "List each label once, from lowest to highest."
            )
        return order

    @property
    @override
    def _default_classes(self) -> list[Any]:
        return list(self._validate_order()) or super()._default_classes

    @override
    def _encode_label_params(self, class_count: int) -> dict[str, Any]:
        params, order = super()._encode_label_params(class_count), self._validate_order()
        if not order or set(range(class_count)) <= set(order):
            return params
        if len(order) != class_count:
            raise DataError(
                f"order has the {len(order)} labels {format_values(order)}, but y has the codes 0 to "
                f"{class_count - 1}. Where scikit-learn replaces labels by codes, list in order exactly the labels "
                "that occur, and use stratified folds."
            )
        codes = get_label_codes("order", order)
        return params | {
            "order": [codes[label] for label in order],
            "positive": codes.get(self.positive, self.positive),
        }

    @property
    @override
    def _predictions_depend_on_positive(self) -> bool:
        return False

    @override
    def _check_training_data(self, statistics: SufficientStatistics, rows: EncodedData | None) -> SufficientStatistics:
        statistics = super()._check_training_data(statistics, rows)
        if self._has_label_codes and self.order is None and rows is not None:
            check_code_order(statistics, rows)
        return statistics

    @override
    def _count_contrasts(self, statistics: SufficientStatistics) -> int:
        return 1

    @override
    def _make_model(
        self, statistics: SufficientStatistics, design: Design, config: InferenceConfig, prior_params: PriorParams
    ) -> OrdinalModel:
        if np.count_nonzero(statistics.counts) < 2:
            raise DataError("y has rows of only one class. Pass rows of two or more classes.")
        if not design.has_intercept:
            raise DataError(
                f"formula={self.formula!r} has no intercept, but the cut points of OrdinalRegression include one. "
                "Remove the 0 + or - 1."
            )
        family = make_cumulative_family(
            statistics.schema, statistics.counts, self.get_link(), keeps_empty=config.uses_prior
        )
        design = design.add_terms(CutPointIncrements(len(family.is_empty)))
        return OrdinalModel(
            statistics, design, family, prior_params.build_prior(design, family), "log-odds", self.formula or ""
        )

    @override
    def get_class_order(self) -> tuple[Any, ...]:
        return tuple(self.order_.tolist()) if self.__sklearn_is_fitted__() else self._validate_order()

    @property
    def order_(self) -> Array:
        """The labels, from lowest to highest. `classes_` and `predict_proba` stay in sorted order."""
        return self.fit_.schema.classes[self.fit_.schema.ascending_class_indices]
