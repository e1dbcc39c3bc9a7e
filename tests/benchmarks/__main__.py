"""Run the benchmarks: `python -m tests.benchmarks [name ...]`, or all of them without a name."""

import importlib
import sys

NAMES = [
    "samplers",
    "links",
    "formula_coverage",
    "point_estimates",
    "prediction",
    "public_calls",
    "count_naive_bayes",
    "scaling",
    "dense_posteriors",
    "sparse",
    "sparse_posterior",
    "sparse_scaling",
    "accuracy",
    "small_samples",
    "conformal",
    "default_prior",
    "coefficient_coverage",
    "gam",
    "gam_coverage",
    "raw_datasets",
    "missing_coverage",
    "survey_coverage",
    "survey_timing",
    "roc_coverage",
    "metric_coverage",
    "survey_evaluation",
    "model_coverage",
    "cluster",
    "joint_tests",
    "optimism",
    "single_row",
    "selection",
    "projpred",
]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"Unknown benchmark {unknown.pop()!r}. Choose from {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        module = importlib.import_module(f".{name}", __package__)
        print(f"== {name}: {module.__doc__}\n", flush=True)
        module.main()
