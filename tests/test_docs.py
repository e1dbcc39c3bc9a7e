"""Every example and block of Python in the README and the manual runs."""

import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

import bayesclf as bc

from .helpers import ROOT, run_python


def extract_code_blocks(page):
    """Included scripts have a test of their own, and hidden cells check their results."""
    return re.findall(
        r"^```python\n(?!:load:|:tags: \[remove-cell\])(?::tags:[^\n]*\n)?(.*?)^```",
        page.read_text(encoding="utf-8"),
        re.DOTALL | re.MULTILINE,
    )


NOTEBOOK = ROOT / "docs" / "studies" / "posterior.md"
PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if extract_code_blocks(page)]
HEADLESS_ENVIRONMENT = os.environ | {
    "MPLBACKEND": "Agg",
    "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "docs" / "_sphinx"])),
    "PYTHONWARNINGS": "error:The sampler has not converged",
}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.long if page.name == "README.md" else pytest.mark.manual, id=page.name)
        for page in PAGES
        if page != NOTEBOOK
    ],
)
def test_code_in_the_manual_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join([*extract_code_blocks(page), "print('the end')"]), encoding="utf-8")
    assert run_python(tmp_path / "page.py", cwd=tmp_path, env=HEADLESS_ENVIRONMENT).endswith("the end\n")


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        pytest.param("quickstart", r"auc +0\.8[34]", marks=pytest.mark.long),
        pytest.param("credit_default", r"No +9644 +23", marks=pytest.mark.long),
        pytest.param(  # the manual's build asserts the same
            "scenarios",
            r"LDA\n.*logistic\n.*QDA\n.*naive Bayes\n.*KNN\n.*logistic, degree 2\n",
            marks=pytest.mark.manual,
        ),
    ],
)
def test_example_script_prints_its_result(name, pattern, tmp_path):
    assert re.search(pattern, run_python(ROOT / "examples" / f"{name}.py", cwd=tmp_path, env=HEADLESS_ENVIRONMENT))


SHORT_NOTEBOOK_CELLS = [
    "import bayesclf as bc",
    "clf = bc.LogisticRegression(random_state=0).fit([[0], [1], [2], [3]] * 10, [0, 0, 1, 0, 1] * 8)",
    "clf.summary()",
    "bc.plot_odds_ratios(clf)",
]


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(SHORT_NOTEBOOK_CELLS, marks=pytest.mark.long, id="short"),
        pytest.param(extract_code_blocks(NOTEBOOK), marks=pytest.mark.manual, id=NOTEBOOK.name),
    ],
)
def test_notebook_displays_html_and_images(cells, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    mime_types = {
        mime_type
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        for mime_type in output.get("data", {})
    }
    assert {"text/html", "image/png"} <= mime_types


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(bc.__all__) - set(re.findall(r"^   (\w+)$", reference, re.MULTILINE)) <= {"limits"}
