"""A Sphinx extension that reads pages as notebooks, and renders mathematics and external links without the network."""

import inspect
import re
from pathlib import Path

import nbformat
from docutils import nodes
from latex2mathml.converter import convert
from myst_nb.core.read import read_myst_markdown_notebook
from numpydoc.docscrape import NumpyDocString
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.writers.html5 import HTML5Translator

from bayesclf import Classifier

DIRECTORY = Path(__file__).parent
# By package. These replace intersphinx, which downloads its inventories.
API_URLS = {
    "matplotlib": "https://matplotlib.org/stable/api/_as_gen/{}.html",
    "numpy": "https://numpy.org/doc/stable/reference/generated/{}.html",
    "pandas": "https://pandas.pydata.org/docs/reference/api/{}.html",
    "sklearn": "https://scikit-learn.org/stable/modules/generated/{}.html",
    "xarray": "https://docs.xarray.dev/en/stable/generated/{}.html",
}
SETUP_CELL = f"""
import sys, warnings
import pandas
import bayesclf.utils.formatting, bayesclf.utils.progress
sys.path.append({str(DIRECTORY)!r})
warnings.simplefilter("error", bayesclf.ConvergenceWarning)
pandas.set_option("display.float_format", bayesclf.utils.formatting.format_number, "display.max_rows", 24)
bayesclf.utils.progress.DELAY_SECONDS = 3600
# A plot function's return value is not displayed.
formatter = get_ipython().display_formatter.ipython_display_formatter
formatter.for_type("matplotlib.axes._axes.Axes", lambda _: None)
formatter.for_type("arviz_plots.plot_collection.PlotCollection", lambda _: None)
%matplotlib inline
%config InlineBackend.figure_format = "retina"
%config InlineBackend.rc = {{"figure.dpi": 80}}
"""


def read_page(text: str) -> nbformat.NotebookNode:
    """Read a MyST page as a notebook in which each `python` block is a cell. A `:load:` path is relative to docs/."""
    source = re.sub(r"^```python$", "```{code-cell}", text, flags=re.MULTILINE)
    notebook = read_myst_markdown_notebook(source, path=DIRECTORY)
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3"}
    if any(cell.cell_type == "code" for cell in notebook.cells):
        notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP_CELL, metadata={"tags": ["remove-cell"]}))
    else:
        notebook.metadata["mystnb"] = {"execution_mode": "off"}
    return notebook


def render_mathml(translator: HTML5Translator, node: nodes.Element) -> None:
    """Write a math node as MathML."""
    mathml = convert(node.astext(), display="block" if isinstance(node, nodes.math_block) else "inline")
    translator.body.append(mathml.replace("<mi>&#x0007E;</mi>", "<mo>&sim;</mo>"))  # \sim needs a relation's spacing
    raise nodes.SkipNode


def resolve_external_reference(
    _app: Sphinx, _environment: BuildEnvironment, node: pending_xref, text: nodes.TextElement
) -> nodes.Element | None:
    """Link a name in another package to its API page, and show a docstring's other external references as text."""
    target = node["reftarget"]
    if url := API_URLS.get(target.partition(".")[0]):
        return nodes.reference("", "", text, refuri=url.format(target))
    is_external_label = node["refdomain"] == "std" and node["refdoc"].startswith("generated/")
    return text if is_external_label else None


def inherit_parameters(
    _app: Sphinx, _kind: str, _name: str, documented: object, _options: object, lines: list[str]
) -> None:
    """Add to a classifier's docstring the parameters that only its base classes describe."""
    if not (inspect.isclass(documented) and issubclass(documented, Classifier)):
        return
    descriptions = {
        name: parameter
        for base in reversed(documented.__mro__[1:])
        if base.__module__.startswith("bayesclf")
        for parameter in NumpyDocString(inspect.getdoc(base))["Parameters"]
        for name in parameter.name.split(", ")
    }
    documented_parameters = NumpyDocString("\n".join(lines))["Parameters"]
    documented_names = {name for parameter in documented_parameters for name in parameter.name.split(", ")}
    names = [
        name for name in inspect.signature(documented).parameters if name in descriptions.keys() - documented_names
    ]
    lines += ["", "Other Parameters", "----------------"] if names else []
    for name in names:
        lines += [f"{name} : {descriptions[name].type}", *(f"    {line}" for line in descriptions[name].desc)]


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the handlers."""
    app.connect("autodoc-process-docstring", inherit_parameters, priority=400)  # before numpydoc
    app.connect("missing-reference", resolve_external_reference)
    app.add_html_math_renderer("mathml", (render_mathml, None), (render_mathml, None))
    return {"parallel_read_safe": True}
