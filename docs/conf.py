"""Sphinx configuration. Build the manual with `sphinx-build -W -j 2 docs site`."""

import sys
from pathlib import Path

from numpydoc.xref import DEFAULT_LINKS

import bayesclf

sys.path.insert(0, str(Path(__file__).parent / "_sphinx"))

project = "bayesclf"
release = bayesclf.__version__
extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "manual_extension",
]
exclude_patterns = ["_sphinx"]
templates_path = ["_sphinx/templates"]

# Pages: each `python` block is a notebook cell.
nb_custom_formats = {".md": "manual_extension.read_page"}
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_merge_streams = True
nb_render_markdown_format = "myst"
myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3

# API reference
default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"
numpydoc_xref_aliases = {name: f"bayesclf.{name}" for name in bayesclf.__all__ if name[0].isupper()} | {
    **{name: name for name, link in DEFAULT_LINKS.items() if ":" in link},  # these need intersphinx
    "Axes": "matplotlib.axes.Axes",
    "DataArray": "xarray.DataArray",
    "DataFrame": "pandas.DataFrame",
    "DataTree": "xarray.DataTree",
    "Pipeline": "sklearn.pipeline.Pipeline",
    "Series": "pandas.Series",
}

html_theme = "pydata_sphinx_theme"
html_title = f"bayesclf {release}"
html_static_path = ["_sphinx/static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"index": [], "architecture": [], "changelog": []}
html_context = {"default_mode": "light"}  # the plots have white backgrounds
html_theme_options = {
    "header_links_before_dropdown": 6,
    "navbar_end": [],
    "external_links": [
        {"name": "PyMC", "url": "https://www.pymc.io/projects/docs/en/stable/"},
        {"name": "ArviZ", "url": "https://python.arviz.org"},
        {"name": "scikit-learn", "url": "https://scikit-learn.org/stable/"},
    ],
}
