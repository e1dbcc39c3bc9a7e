"""`Prior`: a distribution that the user names, with PyMC's names and parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..utils.formatting import format_values
from ..utils.parameters import Role
from ..utils.validation import check_choice, check_in_range

# By name: the role of the parameters that the distribution supports, and the names of its own parameters.
DISTRIBUTIONS = {
    "Normal": (Role.COEFFICIENT, ("mu", "sigma")),
    "StudentT": (Role.COEFFICIENT, ("nu", "mu", "sigma")),
    "Cauchy": (Role.COEFFICIENT, ("alpha", "beta")),
    "Laplace": (Role.COEFFICIENT, ("mu", "b")),
    "HalfNormal": (Role.SCALE, ("sigma",)),
    "HalfStudentT": (Role.SCALE, ("nu", "sigma")),
    "HalfCauchy": (Role.SCALE, ("beta",)),
    "Exponential": (Role.SCALE, ("lam",)),
    "Gamma": (Role.SCALE, ("alpha", "beta")),
    "LKJ": (Role.CORRELATION, ("eta",)),
}
_DEFAULTS = {"mu": 0, "sigma": 1}  # as in PyMC


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior distribution for one row of `summary`, as a value of a regression's `priors`.

    Parameters
    ----------
    name : str
        PyMC's name of the distribution. For a coefficient: "Normal" (`mu`, `sigma`), "StudentT" (`nu`, `mu`, `sigma`),
        "Cauchy" (`alpha`, `beta`) or "Laplace" (`mu`, `b`). For a scale: "HalfNormal" (`sigma`), "HalfStudentT" (`nu`,
        `sigma`), "HalfCauchy" (`beta`), "Exponential" (`lam`) or "Gamma" (`alpha`, `beta`). For a correlation: "LKJ"
        (`eta`). For a cut point: "Normal", "StudentT" or "Cauchy".
    **parameters : float
        Its parameters, with PyMC's meanings. `mu` is 0 by default, and `sigma` is 1.

    Raises
    ------
    ValueError
        If the distribution is unknown, or a parameter is unknown, missing or out of range.

    Examples
    --------
    >>> Prior("StudentT", nu=3, sigma=2.5)
    Prior('StudentT', nu=3, mu=0, sigma=2.5)
    """

    name: str
    values: tuple[float, ...]

    def __init__(self, name: str, **parameters: float) -> None:
        check_choice("name", name, DISTRIBUTIONS)
        role, keys = DISTRIBUTIONS[name]
        values = _DEFAULTS | parameters
        if not parameters.keys() <= set(keys) <= values.keys():
            raise ValueError(
                f"Prior({name!r}) takes the parameters {format_values(keys)}, but was given "
                f"{format_values(parameters) or 'none'}."
            )
        for key in keys:
            is_location = role is Role.COEFFICIENT and key == keys[-2]
            check_in_range(key, values[key], -math.inf if is_location else 0, math.inf)
        object.__setattr__(self, "name", str(name))
        object.__setattr__(self, "values", tuple(float(values[key]) for key in keys))

    @property
    def role(self) -> Role:
        """The kind of parameter whose support is that of the distribution."""
        return DISTRIBUTIONS[self.name][0]

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter, by name."""
        return dict(zip(DISTRIBUTIONS[self.name][1], self.values, strict=True))

    def __repr__(self) -> str:
        arguments = (f"{key}={value!r}".removesuffix(".0") for key, value in self.parameters.items())
        return f"Prior({self.name!r}, {', '.join(arguments)})"


def format_distribution(name: str, parameters: Mapping[str, Any]) -> str:
    """Return text such as "Normal(mu=0, sigma=2.5)". A parameter is a number, or the text of an expression."""
    # Adding 0 turns -0.0 into 0.0.
    texts = (f"{key}={value if isinstance(value, str) else f'{value + 0:.4g}'}" for key, value in parameters.items())
    return f"{name}({', '.join(texts)})"
