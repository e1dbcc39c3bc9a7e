"""The regression model for ordered labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd

from ...data.encoded import EncodedData
from ...design.terms.auxiliary import CUTPOINT_RANGE, LOG_INCREMENT_SD
from ...families.cumulative import CumulativeFamily
from ...utils.arrays import Array
from ...utils.parameters import NamedDraws, Parameters, Role
from ..base import LogProbaFunction
from .model import RegressionModel, ScoreFunction


@dataclass(frozen=True)
class OrdinalModel(RegressionModel):
    """A regression with cut points instead of an intercept. As in R, a positive coefficient raises the label."""

    family: CumulativeFamily

    @property
    def _levels(self) -> list[Any]:
        """The classes that the model includes, in ascending order."""
        return [self.classes.tolist()[index] for index in self.label_order if self.family.ranks[index] >= 0]

    @property
    def _increments(self) -> slice:
        """The columns of `beta` that hold the log increments between cut points."""
        return self.family.get_increment_slice(self.design.n_dense)

    @property
    @override
    def family_name(self) -> str:
        return f"ordinal (cumulative {self.link.name})"

    @property
    @override
    def label_order(self) -> Array:
        return np.array(self.schema.ascending_class_indices)

    @property
    @override
    def event_name(self) -> str:
        levels = list(map(str, self._levels))
        return f"order: {' < '.join(levels if len(levels) < 4 else [levels[0], '...', levels[-1]])}"

    @property
    @override
    def term_roles(self) -> list[Role]:
        return [Role.CUT_POINT] * (len(self._levels) - 1) + super().term_roles[1:]

    @override
    def describe(self) -> tuple[str, str]:
        model, prior = super().describe()
        median = self.link.unit * CUTPOINT_RANGE / len(self._levels)
        default = f"have log-normal priors with median {median:.2g} and log sd {LOG_INCREMENT_SD}."
        if (cut_points := self.prior.cut_points) is None:
            return model, f"{prior} It is minus a weighted mean of the cut points, whose increments {default}"
        if len(cut_points.distributions) < len(self._levels) - 1:
            prior += f" Any cut points between two of these are uniform, and any increments outside them {default}"
        return model, prior

    @override
    def get_coords(self) -> dict[str, Any]:
        return super().get_coords() | {"cut": self.family.list_cut_point_labels(self.schema)}

    @override
    def _compute_coefficients(self, beta: Any, concatenate: Any = np.concatenate) -> dict[str, NamedDraws]:
        intercept, coef = self.design.to_original_scale(beta[..., 0, :], concatenate)
        cut_points = self.family.compute_cut_points(beta[..., 0, self._increments]) - intercept[..., None]
        return {"cut_point": NamedDraws(cut_points, ("cut",)), "coef": NamedDraws(coef, ("term",))}

    @override
    def compute_summary_derivatives(self, beta: Array, directions: Array) -> Array:
        intercept, coef = self.design.to_original_scale(directions[:, 0])
        increments = directions[:, 0, self._increments] * np.exp(beta[0, self._increments])
        return np.c_[increments @ self.family.cut_point_matrix - intercept[:, None], coef]

    @override
    def get_summary_index(self, parameters: Parameters) -> pd.Index:
        return pd.Index([*self.get_coords()["cut"], *super().get_summary_index(parameters)[1:]], name="term")

    @override
    def compute_linear_coefficients(self, parameters: Parameters) -> tuple[Array, Array]:
        """There is an intercept for exceeding each cut point, which is minus the cut point."""
        variables = self._compute_coefficients(parameters["beta"])
        return -variables["cut_point"].values.mean(0), variables["coef"].values.mean(0)[None]

    @override
    def _apply_inverse_link(self, beta: Array, predict: Callable[[EncodedData], Array]) -> LogProbaFunction:
        cut_points, increments = self._compute_cut_points(beta), self._compute_increments(beta)[:, :, None]
        return lambda rows: self.family.compute_class_log_probabilities(predict(rows) - cut_points, increments)

    @override
    def make_score_function(self, beta: Array, directions: Array) -> ScoreFunction:
        """Apply the chain rule to the margins, each of which is the linear predictor minus a cut point."""
        predict, predict_directions = (
            self._make_predictor_function(beta[None]),
            self.design.make_linear_predictor(directions),
        )
        family, log_increments = self.family, beta[0, self._increments]
        margin_family = replace(family, n_classes=len(self._levels))
        cut_points = family.compute_cut_points(log_increments)[:, None]
        cut_point_directions = (directions[:, 0, self._increments] * np.exp(log_increments)) @ family.cut_point_matrix

        def compute_scores(rows: EncodedData, labels: Array) -> tuple[Array, Array]:
            margins, ranks = predict(rows) - cut_points, family.ranks[labels]
            results = (margin_family.compute_scores(margins, candidate) for candidate in ranks.clip(0))
            log_proba, margin_scores = map(np.concatenate, zip(*results, strict=True))
            scores = predict_directions(rows) * margin_scores.sum(1) - np.tensordot(
                cut_point_directions, margin_scores, (1, 1)
            )
            return np.where(ranks < 0, -np.inf, log_proba), scores

        return compute_scores

    @override
    def _compute_cut_points(self, beta: Array) -> Array:
        return self.family.compute_cut_points(beta[:, 0, self._increments])[:, :, None]

    @override
    def _compute_increments(self, beta: Array) -> Array:
        return np.exp(beta[:, 0, self._increments])

    @override
    def _compute_margin_coefficients(self, beta: Array) -> Array:
        coefficients = np.repeat(beta, len(self._levels) - 1, axis=1)
        coefficients[..., :1] -= self._compute_cut_points(beta)
        coefficients[..., self._increments] = 0
        return coefficients

    @property
    @override
    def _pymc_family(self) -> CumulativeFamily:
        return replace(self.family, ranks=self.family.ranks[self.label_order])
