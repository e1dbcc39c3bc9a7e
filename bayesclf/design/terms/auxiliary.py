"""Parameters that are stored among the coefficients but multiply no feature."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import override

import numpy as np

from ...data.encoded import EncodedData
from ...priors.defaults import PriorContext
from ...priors.fixed import NormalPrior
from ...utils.arrays import Array
from .base import Term

CUTPOINT_RANGE = 4.0  # in log-odds: K equally frequent levels have central cut points about 4 / K apart
LOG_INCREMENT_SD = 1.5  # so that 95% of increments are within a factor of 19 of their prior median
_PROJECTION_SD = 5.0  # twice the prior scale of the exposure's coefficient


@dataclass(frozen=True)
class AuxiliaryTerm(Term):
    """`count` columns of zeros."""

    count: int

    @property
    @override
    def column_sources(self) -> list[tuple[Hashable, ...]]:
        return [()] * self.count

    @override
    def build_matrix(self, rows: EncodedData) -> Array:
        return np.zeros((len(rows), self.count))


class CutPointIncrements(AuxiliaryTerm):
    """The log of each increment between an ordinal response's cut points."""

    name = "log gap"

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[NormalPrior]:
        return [NormalPrior(columns, LOG_INCREMENT_SD, np.log(context.unit * CUTPOINT_RANGE / (self.count + 2)))]


class ProjectionCoefficients(AuxiliaryTerm):
    """The coefficient of each exposure column's linear projection on the other columns."""

    name = "exposure projection"

    @override
    def build_default_priors(self, columns: Array, context: PriorContext) -> list[NormalPrior]:
        return [NormalPrior(columns, context.unit * _PROJECTION_SD)]
