"""The rows of `summary` as named draws with roles, from which tests and contrasts are computed."""

from dataclasses import dataclass

import pandas as pd

from ..utils.arrays import Array
from ..utils.parameters import Role


@dataclass(frozen=True)
class ParameterTable:
    """The summarised parameters of a fit, on the original scale of the features and in the order of `summary`.

    Attributes
    ----------
    draws : DataFrame of shape (n_draws, n_parameters)
        The posterior draws, with the index of `summary` as columns. A point estimate is a single draw.
    roles : Series of shape (n_parameters,)
        The `Role` of each parameter.
    covariance_root : ndarray of shape (n_axes, n_parameters) or None
        For a classical regression, R such that `R.T @ R` is the covariance of the estimate.
    """

    draws: pd.DataFrame
    roles: pd.Series
    covariance_root: Array | None = None

    def has_role(self, *roles: Role) -> Array:
        """Return a mask of the parameters that have one of `roles`."""
        return self.roles.isin(roles).to_numpy()

    @property
    def is_hyperparameter(self) -> Array:
        """A mask of the scales and correlations of the prior."""
        return self.has_role(Role.SCALE, Role.CORRELATION)

    @property
    def is_effect(self) -> Array:
        """A mask of the parameters that are neither hyperparameters nor cut points."""
        return ~self.has_role(Role.SCALE, Role.CORRELATION, Role.CUT_POINT)

    def select(self, mask: Array) -> ParameterTable:
        """Return the table of the parameters in `mask`."""
        root = None if self.covariance_root is None else self.covariance_root[:, mask]
        return ParameterTable(self.draws.loc[:, mask], self.roles[mask], root)

    @property
    def covariance(self) -> pd.DataFrame | None:
        """The covariance of the posterior or of a classical estimate. None for other point estimates."""
        if self.covariance_root is None:
            return self.draws.cov() if len(self.draws) > 1 else None
        return pd.DataFrame(self.covariance_root.T @ self.covariance_root, self.roles.index, self.roles.index)
