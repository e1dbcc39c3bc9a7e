"""Write the format 2 fixtures to `v2.tar.xz`, and the answers that they give in that release to `v2.json`.

Only commit 901a2ba writes these files. Existing cases are kept, so the command adds the missing ones:

    git worktree add ../release 901a2ba
    PYTHONPATH=../release python tests/saved/write_v2.py
"""

import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import bayesclf as bc

ARCHIVE_PATH, ANSWERS_PATH = Path(__file__).with_name("v2.tar.xz"), Path(__file__).with_name("v2.json")
ROW_COUNT = 72
RUN = {"draws": 20, "chains": 2, "random_state": 3, "progress": False}
NEW_ROWS = pd.DataFrame(
    {
        "x1": [-1.25, 0.5, 3.75],
        "x2": [0.75, -0.25, -1.5],
        "exposure": [0.5, 1.0, 2.25],
        "skewed": [0.25, 1.5, 40.0],
        "incomplete": [0.5, np.nan, -1.0],
        "level": ["low", "top", "mid"],
        "incomplete_level": ["low", None, "top"],
        "flag": [True, False, True],
        "site": ["site 00", "site 07", "new site"],
        "ward": ["ward 0", "ward 2", "ward 1"],
        "date": pd.to_datetime(["2020-02-01", "2020-11-15", "2022-01-01"]),
        "duration": pd.to_timedelta([3, 20, 50], unit="D"),
    }
)
NUMERIC, MIXED, CATEGORICAL = ["x1", "x2"], ["level", "x1", "x2"], ["level", "flag"]
INCOMPLETE, TEMPORAL = ["incomplete_level", "x1", "incomplete"], ["x1", "date", "duration"]


def simulate_table(class_count, row_count=ROW_COUNT):
    """Return synthetic rows with the columns of `NEW_ROWS`, and labels that depend on them."""
    rng = np.random.default_rng(0)
    x1, x2, x3 = rng.standard_normal((3, row_count)).round(3)
    level, site = rng.choice(["low", "mid", "top"], row_count), np.arange(row_count) % 12
    X = pd.DataFrame(
        {
            "x1": x1,
            "x2": x2,
            "exposure": rng.uniform(0.5, 3, row_count).round(3),
            "skewed": np.exp(2 * rng.standard_normal(row_count)).round(3) + 0.001,
            "incomplete": np.where(rng.random(row_count) < 0.15, np.nan, 0.5 * x1 + x3),
            "level": level,
            "incomplete_level": pd.Series(level).mask(rng.random(row_count) < 0.15),
            "flag": rng.random(row_count) < 0.5,
            "site": [f"site {index:02}" for index in site],
            "ward": [f"ward {index}" for index in rng.integers(3, size=row_count)],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(365, size=row_count), unit="D"),
            "duration": pd.to_timedelta(rng.integers(40, size=row_count), unit="D"),
        }
    )
    latent = x1 + 1.5 * x1 * x2 + (level == "top") + rng.normal(0, 0.7, 12)[site] + rng.logistic(size=row_count)
    return X, pd.qcut(latent, class_count, labels=list("abc")[:class_count]).astype(str)


def list_cases():
    """Return `{name: (classifier name, columns, class count, settings, how the rows are passed)}`."""
    cases = {}

    def add(classifier, name, columns=MIXED, class_count=None, mode="plain", **settings):
        default_count = 2 if classifier in ("LogisticRegression", "LinearProbability", "GAM") else 3
        if classifier == "OrdinalRegression":
            settings["order"] = ["c", "b", "a"]
        cases[f"{classifier}-{name}"] = classifier, columns, class_count or default_count, settings, mode

    every_column = list(NEW_ROWS)
    for classifier in ("LogisticRegression", "SoftmaxRegression", "OrdinalRegression"):
        add(classifier, "auto")
        add(classifier, "map", inference="map")
        add(classifier, "laplace", inference="laplace")
        add(classifier, "classical", inference="classical")
        add(classifier, "normal", prior="normal")
        add(classifier, "student-t", prior="student_t")
        add(classifier, "horseshoe", prior="horseshoe")
        add(classifier, "learn", prior_scale="learn")
        add(classifier, "missing", INCOMPLETE)
        add(classifier, "pooled", ["x1", "site"])
        add(classifier, "slopes-smooth", every_column, formula="s(x2) + x1 * flag + (x1 | site)")
    for name, formula in {
        "groups": "x1 + (1 | site)",
        "crossed": "x1 + (1 | site) + (0 + x1 | ward)",
        "nested": "x1 + (1 | ward/flag)",
        "smooth-by": "s(x1, by=flag)",
        "offset": "x1 + offset(log(exposure))",
        "products": "x1 * x2 * flag + level:exposure",
        "transforms": "poly(x1, 2) + scale(x2) + log1p(skewed) + sqrt(exposure) + I(x2 > 0) + I(x2**2) + C(ward)",
        "formula-missing": "s(incomplete) + x1 * incomplete_level",
    }.items():
        add("LogisticRegression", name, every_column, formula=formula)
    add("LogisticRegression", "groups-map", every_column, formula="s(x1) + (1 | site)", inference="map")
    add("LogisticRegression", "groups-laplace", every_column, formula="s(x1) + (1 | site)", inference="laplace")
    add("LogisticRegression", "cbind", every_column, mode="cbind", formula="cbind(events, others) ~ x1")
    add("LogisticRegression", "nuts", prior="normal", inference="nuts")
    add("LogisticRegression", "priors", priors={"x1": (1, 0.5), "intercept": (0, 2)}, positive="a")
    add("LogisticRegression", "degree2", degree=2)
    add("LogisticRegression", "skewed", ["x1", "skewed"])
    add("LogisticRegression", "three-classes", class_count=3)
    add("LogisticRegression", "array", NUMERIC, mode="array")
    add("LogisticRegression", "stepwise", [*MIXED, "exposure"], mode="stepwise")
    add("LogisticRegression", "classical-sampling", mode="sampling", inference="classical")
    add("OrdinalRegression", "offset", every_column, formula="x1 + offset(x2)")
    add("GAM", "auto", mode="large")
    add("GAM", "map", inference="map")
    add("GAM", "laplace", inference="laplace")
    add("GAM", "nuts", NUMERIC, inference="nuts")
    add("GAM", "three-classes", class_count=3)
    add("GAM", "missing-pooled", [*INCOMPLETE, "site"])
    for classifier in ("LDA", "QDA", "NaiveBayes", "ContingencyTable", "KNN", "LinearProbability"):
        columns = CATEGORICAL if classifier == "ContingencyTable" else MIXED
        for inference in ("auto", "map", "classical"):
            add(classifier, inference, columns, inference=inference)
        add(classifier, "nuts", ["flag"] if classifier == "ContingencyTable" else ["x1"], 2, inference="nuts")
        if classifier != "KNN":
            add(classifier, "batches", columns, mode="batches")
    for classifier in ("LDA", "QDA", "NaiveBayes"):
        add(classifier, "missing", INCOMPLETE)
        add(classifier, "fixed", class_prior={"a": 0.5, "b": 0.3, "c": 0.2}, covariance_strength=4, mean_strength=1)
    for classifier in ("LDA", "QDA"):
        add(classifier, "lkj", NUMERIC, 2, prior="lkj")
    add("KNN", "fixed", n_neighbors=5, scale=False)
    add("LDA", "stepwise", mode="stepwise")
    for classifier in ("LogisticRegression", "GAM", "LDA"):
        add(classifier, "dates", TEMPORAL)
    for classifier in dict.fromkeys(case[0] for case in list(cases.values())):
        for mode in ("counts", "sampling"):
            add(classifier, mode, CATEGORICAL if classifier == "ContingencyTable" else MIXED, mode=mode)
    return cases


def fit_case(classifier, columns, class_count, settings, mode):
    X, y = simulate_table(class_count, 4 * ROW_COUNT if mode == "large" else ROW_COUNT)
    X, clf, index = X[columns], getattr(bc, classifier)(**RUN | settings), np.arange(len(X))
    match mode:
        case "counts":
            return clf.fit(X, y, 1 + index % 2)
        case "sampling":
            return clf.fit(X, y, 0.5 + index % 4 / 3)
        case "array":
            return clf.fit(X.to_numpy(), y)
        case "cbind":
            return clf.fit(X.assign(events=1 + 2 * (y == "b"), others=index % 3))
        case "batches":
            return clf.partial_fit(X[:40], y[:40], classes=np.unique(y)).partial_fit(X[40:], y[40:])
        case "stepwise":
            return bc.stepwise(X, y, "loo" if classifier == "LDA" else "aic", classifier=clf).classifier
    return clf.fit(X, y)


def select_new_rows(clf):
    if not hasattr(clf, "feature_names_in_"):
        return NEW_ROWS[NUMERIC].to_numpy()
    return NEW_ROWS[list(clf.feature_names_in_)]


def compute_log_density(clf):
    """Evaluate the log density of `model_` at a fixed point of the unconstrained space."""
    point = {
        name: 0.3 * np.cos(np.arange(value.size)).reshape(value.shape) if value.dtype.kind == "f" else value
        for name, value in clf.model_.initial_point(0).items()
    }
    return clf.model_.compile_logp(mode="FAST_COMPILE")(point)


QUERIES = {
    "predict_proba": lambda clf: clf.predict_proba(select_new_rows(clf)),
    "predict_interval": lambda clf: clf.predict_interval(select_new_rows(clf)),
    "summary": lambda clf: clf.summary(),
    "coef_": lambda clf: clf.term_coef_ if hasattr(type(clf), "term_coef_") else clf.coef_,
    "group_effects": lambda clf: clf.group_effects(),
    "smooths": lambda clf: clf.smooths().iloc[::20],
    "curves": lambda clf: clf.curves().iloc[::20],
    "interactions": lambda clf: clf.interactions(),
}
ROW_QUERIES = {
    "loo": lambda clf: (loo := clf.loo(refit=False)).pointwise.head(5).tolist() + [loo.elpd],  # noqa: RUF005
    "log_density": compute_log_density,
}


def encode_output(output):
    """Convert an array to nested lists, and a DataFrame to its row labels and a list for each column."""
    if isinstance(output, pd.DataFrame):
        columns = {str(name): encode_output(column) for name, column in output.items()}
        return {"index": [str(label) for label in output.index], "columns": columns}
    values = np.asarray(output)
    return (values if values.dtype.kind in "fiub" else values.astype(str)).tolist()


def record_outputs(clf, queries):
    """Return the answer to each query that applies to `clf`."""
    outputs = {}
    for name, query in queries.items():
        try:
            outputs[name] = encode_output(query(clf))
        except AttributeError, bc.UnavailableError:
            continue
    return outputs


def write_case(name, case, output_directory):
    """Save one fit without its training rows and with them, where the classifier allows each."""
    clf, (classifier, _, _, settings, mode) = fit_case(*case), case
    record = {"engine": clf.inference_, "settings": RUN | settings, "files": [], "row_answers": {}}
    for include_data in [True] if classifier == "KNN" else [False] if mode == "batches" else [False, True]:
        path = output_directory / f"{name}{'-rows' * include_data}.nc"
        bc.save(clf, path, include_data=include_data)
        with h5py.File(path) as file:
            assert file.attrs["bayesclf_format"] == 2, "Run this script with commit 901a2ba on PYTHONPATH."
        loaded = bc.load(path)
        outputs = record_outputs(loaded, QUERIES)
        assert json.dumps(record.setdefault("answers", outputs)) == json.dumps(outputs), name
        if include_data:
            record["row_answers"] = record_outputs(loaded, ROW_QUERIES)
        record["files"].append(path.name)
    return record


def extract_files(output_directory):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(output_directory)


def write_missing_cases(output_directory):
    records = json.loads(ANSWERS_PATH.read_text()) if ANSWERS_PATH.exists() else {}
    if records:
        extract_files(output_directory)
    try:
        for name, case in list_cases().items():
            if name not in records:
                records[name] = record = write_case(name, case, output_directory)
                print(name, record["engine"], *record["answers"], *record["row_answers"], flush=True)
    finally:
        with tarfile.open(ARCHIVE_PATH, "w:xz") as archive:  # compresses the HDF5 metadata that the files share
            for file_name in sorted(file_name for record in records.values() for file_name in record["files"]):
                archive.add(output_directory / file_name, file_name)
        lines = (f" {json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
        ANSWERS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # 40 draws are too few for the convergence checks
    with tempfile.TemporaryDirectory() as directory:
        write_missing_cases(Path(directory))
