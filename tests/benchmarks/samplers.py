"""Minimum bulk ESS per CPU second of a complete fit, relative to the best peer's sampling time and total time."""

import logging
import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesclf as bc

from .. import datasets
from .peers import LONG_RUN_SECONDS, SEEDS, compile_peer, prepare_bambi, prepare_numpyro, prepare_nutpie, time_peer
from .results import write_results


class Case(NamedTuple):
    load: object  # to `(X, y)`, or to the table of a formula
    settings: dict
    family: str = ""  # Bambi's, where it has the model

    def fit(self, data, seed=0):
        estimator_class = bc.OrdinalRegression if self.family == "cumulative" else bc.LogisticRegression
        clf = estimator_class(random_state=seed, **self.settings)
        return clf.fit(*data) if isinstance(data, tuple) else clf.fit(data, sample_weight=data.get("Freq"))


def _make_prior_cases(prior, loaders):
    return {name: Case(load, {"prior": prior}) for name, load in loaders.items()}


def _make_formula_case(package, name, formula, family="bernoulli"):
    return Case(partial(datasets.load_r_frame, package, name), {"formula": formula}, family)


_COMMON = {
    "Pima": datasets.load_pima,
    "breast cancer": datasets.load_breast_cancer,
    "100 x 300": partial(datasets.make_numeric_data, 100, 300),
    "SwissLabor*": partial(datasets.load_imputed, "AER", "SwissLabor", "participation"),
}
_SMOOTHS = " + ".join(f"s({name})" for name in ["npreg", "glu", "bp", "skin", "bmi", "ped", "age"])
CASES = {  # a star marks a table that the samplers were not designed on
    "fixed prior": _make_prior_cases("normal", _COMMON | {"Default": datasets.load_default}),
    "default prior": _make_prior_cases("auto", _COMMON | {"Default": datasets.load_default}),
    "horseshoe": _make_prior_cases(
        "horseshoe", _COMMON | {"Wells*": partial(datasets.load_imputed, "carData", "Wells", "switch")}
    ),
    "softmax": _make_prior_cases(
        "auto",
        {
            "iris": datasets.load_iris,
            "fgl": datasets.load_fgl,
            "Womenlf*": partial(datasets.load_imputed, "carData", "Womenlf", "partic"),
        },
    ),
    "groups": {
        "Contraception": _make_formula_case(
            "mlmRev", "Contraception", "use ~ age + urban + livch + (urban | district)"
        ),
        "cbpp": _make_formula_case(
            "lme4", "cbpp", "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)", "binomial"
        ),
        "VerbAgg": _make_formula_case("lme4", "VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"),
        "ohio": _make_formula_case("geepack", "ohio", "resp ~ age * smoke + (1 | id)"),
        "bacteria*": _make_formula_case("MASS", "bacteria", "y ~ trt + week + (1 | ID)"),
    },
    "smooths": {
        "Pima": Case(lambda: pd.concat(datasets.load_pima(), axis=1), {"formula": f"type ~ {_SMOOTHS}"}),
        "Wells*": _make_formula_case("carData", "Wells", "switch ~ s(arsenic) + s(distance) + education", ""),
    },
    "ordinal": {
        "housing": Case(datasets.load_housing, {"formula": "Sat ~ Infl + Type + Cont"}, "cumulative"),
        "wine": _make_formula_case("ordinal", "wine", "rating ~ temp + contact + (1 | judge)", "cumulative"),
        "soup*": _make_formula_case("ordinal", "soup", "SURENESS ~ PROD + DAY + (1 | RESP)", "cumulative"),
    },
}


def time_bayesclf(case, data):
    """Return the last fit, with the mean CPU time and the mean of the smallest bulk ESS."""
    runs = []
    for seed in range(SEEDS):
        start = time.process_time()
        clf = case.fit(data, seed)
        runs.append([time.process_time() - start, clf.summary()["ess_bulk"].min()])
        if runs[-1][0] > LONG_RUN_SECONDS:
            break
    return clf.fit_, *np.mean(runs, axis=0)


def list_peers(case, data, fit):
    yield "NumPyro", compile_peer(prepare_numpyro, fit)
    sample, *rest = compile_peer(prepare_nutpie, fit)
    yield "nutpie", (sample, *rest)
    yield "nutpie, low-rank", (partial(sample, adaptation="low_rank"), *rest)
    if case.family:
        yield "Bambi", compile_peer(prepare_bambi, data, case.settings["formula"], case.family)


def compare_samplers(group, name):
    """Once a peer has finished, the others may sample for as long as it did, and five seconds more."""
    case = CASES[group][name]
    fit, seconds, ess = time_bayesclf(case, data := case.load())
    row = {"model": group, "data": name.rstrip("*"), "held out": name.endswith("*"), "CPU seconds": seconds}
    best, timeout = np.zeros(2), np.inf
    for peer_name, peer in list_peers(case, data, fit):
        start = time.perf_counter()
        try:
            *times, peer_ess = time_peer(*peer, best, timeout)
        except TimeoutError:
            continue
        if peer_ess / times[0] > best[0]:
            row |= {"best peer": peer_name, "its sampling seconds": times[0]}
        best, timeout = np.fmax(best, peer_ess / np.array(times)), min(timeout, time.perf_counter() - start + 5)
    return row | {"ratio to sampling": ess / seconds / best[0], "ratio to whole fit": ess / seconds / best[1]}


def warm_up():
    """Import the libraries and load the compiled kernels."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for case in (CASES["ordinal"]["housing"], CASES["fixed prior"]["Default"]):
        prepare_numpyro(case.fit(case.load()).fit_)


def main():
    warm_up()
    write_results("samplers", pd.DataFrame(compare_samplers(group, name) for group in CASES for name in CASES[group]))
