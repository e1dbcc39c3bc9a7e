"""Independent draws from the prior of a model, without compilation."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import limits
from ..data.encoded import EncodedData
from ..models.base import Model, PyMCModel
from ..models.glm.model import RegressionModel
from .fit_types import SampledFit
from .inference_data import build_parameter_group, build_prior_row_groups
from .pymc_model import build_pymc_model


def sample_prior_fit(model: Model, training_rows: EncodedData | None, n_draws: int, seed: int) -> SampledFit:
    """Return one chain of draws from the prior of `model`. Only a regression can do without `training_rows`."""
    assert isinstance(model, PyMCModel)
    limits.check_memory(f"{n_draws:,} prior draws", n_draws * model.draw_size, "Lower `draws`.")
    fit = SampledFit(model=model, engine="prior", rows=training_rows, shape=(1, n_draws), seed=seed, draws={})
    rng = np.random.default_rng(seed)
    if isinstance(model, RegressionModel):
        return replace(fit, draws=model.prior.draw_parameters(n_draws, model.n_contrasts, rng))
    import pymc as pm
    import pytensor
    from pytensor.compile.mode import Mode

    with pytensor.config.change_flags(cxx=""):  # or else inner graphs and constants are compiled to C
        pymc_model = build_pymc_model(model, fit.require_rows("Sampling this classifier's prior"))
        names = [name for name in model.get_traced_names() if name in pymc_model]
        variables = [pymc_model[name] for name in names]
        values = pm.draw(variables, n_draws, random_seed=rng, mode=Mode(linker="py", optimizer="None"))
    return replace(fit, draws=model.convert_trace(dict(zip(names, values, strict=True)), rng))


def build_prior_datatree(prior: SampledFit, rows: EncodedData) -> Any:
    """Return a `DataTree` with the groups `prior`, `prior_predictive` and, if `rows` are labelled, `observed_data`."""
    import xarray as xr

    model, rng = prior.get_model_for(rows), np.random.default_rng([prior.seed, 1, 1])
    groups = {"prior": build_parameter_group(model, prior.draws, prior.shape, rng)}
    return xr.DataTree.from_dict(groups | build_prior_row_groups(model, prior.draws, rows, prior.shape, rng))
