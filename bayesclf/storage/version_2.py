"""Migrate files of format 2 to format 3, keeping the answers that they gave when they were saved.

A key that format 3 added takes the default of its attribute, unless `build_record` sets it.
"""

from dataclasses import replace
from typing import Any

from ..estimators.state import FittedState
from ..priors.hyperpriors import LKJ, HalfNormal, Rayleigh
from . import schema


def build_record(record_type: str, /, **content: Any) -> Any:
    """Return the object that a record of format 2 represents."""
    if record_type in ("learn prior", "group effect prior"):
        content["hyperprior"] = (Rayleigh if content.pop("avoids_zero", False) else HalfNormal)(content.pop("scale"))
    if record_type == "group effect prior":
        content["correlation_hyperprior"] = LKJ(content.pop("n_effects"))
    if record_type == "sampled fit":
        content["by_table"] = False
    if record_type == "design":
        other_terms = (term for key in ("others", "pooled", "groups") for term in content.pop(key, ()))
        content["terms"] = (content.pop("columns"), *other_terms)
    return schema.build(record_type, **content)


def migrate_classifier(
    name: str, settings: dict[str, Any], state: FittedState
) -> tuple[str, dict[str, Any], FittedState]:
    """Name a regression's prior. What `prior="auto"` meant is now `prior="shrinkage"`, also for a refit."""
    if name not in ("LogisticRegression", "SoftmaxRegression", "OrdinalRegression"):
        return name, settings, state
    fit: Any = state.fit
    used = _rename_default_prior(state.params)
    prior = replace(fit.model.prior, name="normal" if used["prior"] == "auto" else used["prior"])
    search = state.search and replace(state.search, params=_rename_default_prior(state.search.params))
    state = replace(state, params=used, fit=replace(fit, model=replace(fit.model, prior=prior)), search=search)
    return name, _rename_default_prior(settings), state


def _rename_default_prior(settings: dict[str, Any]) -> dict[str, Any]:
    is_default = settings["prior"] == "auto" and settings["prior_scale"] is None
    return settings | {"prior": "shrinkage"} if is_default and settings["inference"] != "classical" else settings
