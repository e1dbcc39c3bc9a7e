"""Stored results of long NUTS runs, one JSON file per model in `references/`.

A test gets one from the `load_nuts_reference` fixture. This command resamples those that are missing or stale:

    pytest -m reference --update-references
"""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import bayesclf as bc
from bayesclf.inference.diagnostics import Diagnostics
from bayesclf.priors.hierarchical import SharedScalePrior
from bayesclf.results.pymc_model import build_pymc_model

from .helpers import ROOT, summarise_posterior

REFERENCE_DIRECTORY = ROOT / "tests" / "references"


def compute_log_densities(clf):
    """Evaluate the PyMC model at two fixed points, which identifies its data, design matrix and prior.

    The partial centring is tuned for each fit and leaves the posterior unchanged, so it is reset.
    """
    model = clf.fit_.model
    blocks = tuple(replace(b, centring=0.0) if isinstance(b, SharedScalePrior) else b for b in model.prior.components)
    pymc_model = build_pymc_model(replace(model, prior=replace(model.prior, components=blocks)), clf.fit_.rows)
    log_density = pymc_model.compile_logp(mode="FAST_COMPILE")
    shapes = pymc_model.eval_rv_shapes()
    names = [variable.name for variable in pymc_model.value_vars]
    points = (
        {name: scale * np.cos(np.arange(np.prod(shapes[name], dtype=int))).reshape(shapes[name]) for name in names}
        for scale in (0.1, -0.25)
    )
    return [float(log_density(point)) for point in points]


def sample_reference(clf, X, y, draw_count):
    """Summarise one NUTS run. A few divergences do not trigger the second run that `fit` would make."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", bc.ConvergenceWarning)
        patch.setattr(Diagnostics, "compute_required_length_ratio", lambda *_: 1.0)
        patch.setattr(Diagnostics, "has_failed_sampler_checks", False)
        nuts = clone(clf).set_params(inference="nuts", draws=draw_count, random_state=1).fit(X, y)
    diagnostics = {
        "draws_per_chain": draw_count,
        "divergences": int(nuts.fit_.sample_stats["diverging"].sum()),
        "max_r_hat": round(float(nuts.summary()["r_hat"].max()), 4),
    }
    return diagnostics | summarise_posterior(nuts)


def find_mismatch(reference, clf, log_densities):
    """Return why `reference` does not describe the model of `clf`, or None if it does."""
    if reference is None:
        return "is missing"
    if reference["parameters"] != [str(label) for label in clf.fit_.summary_index]:
        return "is stale: the rows of summary() have changed"
    if not np.allclose(log_densities, reference["log_densities"], rtol=1e-6, atol=0):
        return f"is stale: the log densities at fixed points are {log_densities}, not {reference['log_densities']}"
    return None


def load_reference(name, clf, X, y, draw_count=4000, *, update=False):
    """Return NUTS's posterior summary for `clf`, which was fitted to `X` and `y`."""
    path, log_densities = REFERENCE_DIRECTORY / f"{name.replace(' ', '-')}.json", compute_log_densities(clf)
    reference = json.loads(path.read_text()) if path.exists() else None
    if mismatch := find_mismatch(reference, clf, log_densities):
        if not update:
            pytest.fail(
                f"The NUTS reference {path.name} {mismatch}. If the model or data were meant to change, "
                "run this test with `-m reference --update-references`.",
                pytrace=False,
            )
        reference = {"log_densities": log_densities} | sample_reference(clf, X, y, draw_count)
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in reference.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return reference
