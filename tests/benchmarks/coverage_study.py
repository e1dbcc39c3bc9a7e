"""The common form of the coverage simulations: one row for each design, quantity and method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from .results import write_results

SAMPLE_COUNT = 200
_LABELS = {
    "auc": "AUC",
    "auc, ungrouped": "AUC",
    "roc": "ROC band",
    "brier": "Brier score",
    "log_loss": "log-loss",
    "precision_recall": "precision-recall band",
    "error_curve": "error rate band",
    "fpr_curve": "false positive rate band",
    "fnr_curve": "false negative rate band",
    "calibration": "binned calibration band",
    "smooth_calibration": "smooth calibration band",
    "net_benefit": "net benefit band",
    "observed_expected": "observed/expected",
    "sensitivity_at": "sensitivity at 90% specificity",
    "specificity_at": "specificity at 90% sensitivity",
    "its_cost": "cost at the best threshold",
}


class Simulation(NamedTuple):
    """`simulate` maps a sample count to each quantity's covered fraction, and optionally its `"<quantity> width"`."""

    design: str
    simulate: Callable
    method: str = "bayesclf"
    sample_count: int = SAMPLE_COUNT

    def run(self):
        results = self.simulate(self.sample_count).dropna()
        return [
            {
                "design": self.design,
                "quantity": _LABELS.get(name, name.replace("_", " ")),
                "method": "without groups=" if name.endswith("ungrouped") else self.method,
                "samples": self.sample_count,
                "coverage": 100 * fraction,
                "width": results.get(f"{name} width", np.nan),
            }
            for name, fraction in results.items()
            if not name.endswith(" width")
        ]


def run_simulations(name, simulations):
    results = Parallel(n_jobs=-1)(delayed(simulation.run)() for simulation in simulations)
    write_results(name, pd.DataFrame([row for rows in results for row in rows]).dropna(axis=1, how="all"))


def summarise_intervals(intervals, truth):
    """Summarise the `(sample, 3)` estimates and limits of one quantity. A sample without an interval is omitted."""
    intervals = np.asarray(intervals, dtype=float)
    estimate, lower, upper = intervals[np.isfinite(intervals).all(axis=1)].T
    if not len(estimate):
        return {"samples": 0, "truth": truth}
    return {
        "samples": len(estimate),
        "truth": truth,
        "mean": estimate.mean(),
        "coverage": 100 * np.mean((lower <= truth) & (truth <= upper)),
        "width": np.mean(upper - lower),
    }
