"""Imports run one way, from later layers to earlier ones, and layers use only each other's declared interfaces."""

import ast
import graphlib
import importlib.util
import re

from .helpers import ROOT

LAYERS = [
    "exceptions",
    "limits",
    "utils",
    "linalg",
    "charts",
    "data",
    "inference",
    "families",
    "priors",
    "design",
    "models",
    "results",
    "fitting",
    "estimators",
    "evaluation",
    "model_selection",
    "inspection",
    "plotting",
    "storage",
    "reporting",
]
# Attributes of arrays, tables, dates and estimators from other libraries, which have no common base class.
FOREIGN_ATTRIBUTES = {
    "__dask_graph__",
    "best_estimator_",
    "columns",
    "coords",
    "dims",
    "dtype",
    "estimator",
    "feature_names_in_",
    "name",
    "names",
    "shape",
    "to_pandas",
    "tzinfo",
}
ENGINES = {"exact", "imputation", "independence", "hmc", "nuts", "laplace", "map", "classical"}


def list_imports(path):
    """Yield the package's modules that a file imports, also inside functions and under TYPE_CHECKING."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            is_package = (ROOT / base.replace(".", "/")).is_dir()
            yield from (f"{base}.{name.name}" for name in node.names) if is_package else [base]


def list_import_edges():
    paths = [path for path in (ROOT / "bayesclf").rglob("*.py") if path.name != "__init__.py"]
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    return {(module, imported) for module, path in modules.items() for imported in list_imports(path)}


def list_function_nodes():
    """Yield each syntax node of the package with its location: "directory/file.py:function"."""
    for path in (ROOT / "bayesclf").rglob("*.py"):
        pending = [(ast.parse(path.read_text(encoding="utf-8")), "")]
        while pending:
            node, function = pending.pop()
            function = node.name if isinstance(node, ast.FunctionDef) else function
            pending += [(child, function) for child in ast.iter_child_nodes(node)]
            yield f"{path.relative_to(ROOT / 'bayesclf').as_posix()}:{function}", node


def is_undeclared_probe(node):
    """Return whether `node` tests for an attribute that is not in `FOREIGN_ATTRIBUTES`."""
    match node:
        case ast.Call(ast.Name("hasattr"), [_, name]) | ast.Call(ast.Name("getattr"), [_, name, _]):
            return not (isinstance(name, ast.Constant) and name.value in FOREIGN_ATTRIBUTES)
    return False


def is_engine_comparison(node):
    """Return whether `node` compares a value with the name of an engine, or an engine with any value."""
    if not isinstance(node, ast.Compare | ast.MatchValue):
        return False
    operands = [node.left, *node.comparators] if isinstance(node, ast.Compare) else [node.value]
    items = [item for operand in operands for item in getattr(operand, "elts", [operand])]
    has_name = any(isinstance(item, ast.Constant) and item.value in ENGINES for item in items)
    return has_name or any(re.search(r"\b(engine|inference_?)$", ast.unparse(item)) for item in items)


def get_layer_index(module):
    return LAYERS.index(module.split(".")[1])


def test_no_module_imports_a_later_layer():
    assert {edge for edge in list_import_edges() if get_layer_index(edge[0]) < get_layer_index(edge[1])} == set()


def test_imports_have_no_cycles():
    sorter, edges = graphlib.TopologicalSorter(), list_import_edges()
    for module, imported in edges:
        sorter.add(module, imported)
    assert set(sorter.static_order()) == {module for edge in edges for module in edge}  # a cycle raises CycleError


def test_manual_lists_the_layers_in_order():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)/?` \|", page, re.MULTILINE) == LAYERS


def test_only_attributes_of_foreign_objects_are_probed():
    locations = {location for location, node in list_function_nodes() if is_undeclared_probe(node)}
    assert locations == {"evaluation/wrappers.py:has_attributes"}


def test_only_fitting_migrations_and_three_properties_of_fit_compare_engine_names():
    locations = {location for location, node in list_function_nodes() if is_engine_comparison(node)}
    # A saved fit stores only its engine's name, from which these properties derive what other layers need.
    expected = {f"results/fit.py:{name}" for name in ("uses_prior", "uses_nuts", "has_independent_draws")}
    assert {location for location in locations if not location.startswith(("fitting/", "storage/version_"))} == expected
