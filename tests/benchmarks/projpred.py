"""The paths and CPU time of `reduce_model` and of R's projpred, from the same draws. It needs R with projpred."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

import bayesclf as bc

from .. import datasets
from .results import write_results

ROOT = Path(__file__).parents[2]
EXPECTED_PATH = ROOT / "tests" / "model_selection" / "r_projpred.json"
TABLES = {
    "MASS::Pima.tr": datasets.load_pima_train,
    "MASS::birthwt": datasets.load_birthwt,
    "boot::urine": lambda: datasets.load_complete_cases("boot", "urine", "r"),
}


def fit_reference(name):
    """Return the reference model of the table `name`, with as many draws as `reduce_model` uses, and its rows."""
    X, y = TABLES[name]()
    return bc.LogisticRegression(draws=250, random_state=0).fit(X, y), X, y


def run_projpred(references):
    """Write projpred's results for `references` to `EXPECTED_PATH`, and return them."""
    with tempfile.TemporaryDirectory() as directory:
        for name, (clf, X, y) in references.items():
            probabilities = clf.fit_.compute_probability_draws(clf.encode(X))[:, 1]
            X.assign(y=1 * (y == clf.positive_)).to_csv(f"{directory}/{name}.data.csv", index=False)
            pd.DataFrame(logit(probabilities)).to_csv(f"{directory}/{name}.draws.csv", index=False)
        subprocess.run(["Rscript", "tests/model_selection/write_r_projpred.R", directory], cwd=ROOT, check=True)
    return json.loads(EXPECTED_PATH.read_text())["tables"]


def main():
    references = {name: fit_reference(name) for name in TABLES}
    expected, summaries, paths = run_projpred(references), [], []
    for name, (clf, X, y) in references.items():
        clf.loo()  # imports ArviZ
        start = time.process_time()
        path = bc.reduce_model(clf, X, y).path
        seconds, peer = time.process_time() - start, expected[name]
        columns = {"projpred term": ["", *peer["terms"]], "projpred elpd": peer["elpd"], "projpred se": peer["se"]}
        paths.append(path[["term", "elpd", "se"]].assign(**columns).reset_index().assign(table=name))
        summaries.append(
            {
                "table": name,
                "rows": len(X),
                "terms": len(peer["terms"]),
                "terms in the same position": np.sum(path["term"].to_numpy()[1:] == peer["terms"]),
                "largest elpd difference": np.abs(path["elpd"] - peer["elpd"]).max(),
                "CPU seconds": seconds,
                "projpred CPU seconds": peer["seconds"],
                "speed ratio": peer["seconds"] / seconds,
            }
        )
    write_results("projpred_paths", pd.concat(paths).set_index("table").reset_index())
    write_results("projpred", pd.DataFrame(summaries))
