"""The configuration of one fit, and what each value of the `inference` parameter implies."""

import math
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class InferenceConfig:
    """The validated inference parameters of an estimator. Other packages read its properties, not `inference`.

    Attributes
    ----------
    inference : {"auto", "nuts", "laplace", "map", "classical"}
        The requested inference method.
    shape : tuple of int
        The number of chains, and of draws in each.
    seed : int
        The seed of every random number generator of the fit.
    max_iter : int
        The maximum number of Newton iterations in a mode search.
    has_sampling_weights : bool
        Whether the sample weights are sampling weights, as opposed to frequency counts.
    """

    inference: str
    shape: tuple[int, int] = (1, 1)
    seed: int = 0
    max_iter: int = 200
    has_sampling_weights: bool = False

    @property
    def draw_count(self) -> int:
        """The number of draws over all chains."""
        return math.prod(self.shape)

    @property
    def uses_prior(self) -> bool:
        """Whether the fit is Bayesian, as opposed to classical."""
        return self.inference != "classical"

    @property
    def uses_nuts(self) -> bool:
        """Whether NUTS on the PyMC model was requested."""
        return self.inference == "nuts"

    @property
    def has_draws(self) -> bool:
        """Whether the result is a posterior, as opposed to a point estimate."""
        return self.inference not in ("map", "classical")

    @property
    def needs_mode(self) -> bool:
        """Whether the result is the posterior mode or an approximation at it, so that a mode must exist."""
        return self.inference in ("map", "laplace")

    def without_prior(self) -> Self:
        """Return the configuration of the classical fit to the same data."""
        return replace(self, inference="classical")
