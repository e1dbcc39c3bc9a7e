"""Write an equation as a Python module that needs only NumPy."""

import inspect
import math
from collections.abc import Hashable, Iterator

from ...data.schema import MISSING_LEVEL, Schema
from ...design.formula.restricted_spline import evaluate_basis_function
from ...inspection.equation import runtime
from ...inspection.equation.representation import Cell, Curve, Equation, LevelTable
from ...model_selection.wrappers.recalibration_model import LOG_OF_ZERO
from .notation import PythonNotation, write_literal

_HEADER = '"""A point model that bayesclf exported. Call predict_proba(X); its columns are in the order of CLASSES."""'
_ERFC = "np.vectorize(math.erfc, otypes=[float])"
_TAILS = {  # the inverse link F(z), and 1 − F(z) with its own relative precision
    "logit": "np.exp(-np.logaddexp(0, -z)), np.exp(-np.logaddexp(0, z))",
    "probit": f"{_ERFC}([-z / math.sqrt(2), z / math.sqrt(2)]) / 2",
    "cloglog": "-np.expm1(-np.exp(z)), np.exp(-np.exp(z))",
    None: "np.clip(z, 0, 1), np.clip(1 - z, 0, 1)",
}


def write_python(equation: Equation) -> str:
    """Return the source: the functions of `runtime`, then the model's constants, and last `predict_proba`."""
    schema, notation = equation.schema, PythonNotation(equation.schema, equation.function_numbers, 17)
    constants = [
        f"CLASSES = {write_literal(schema.classes.tolist())}",
        f"COLUMNS = {write_literal(list(schema.names))}",
        *(f"F{number} = {_write_definition(function)}" for function, number in equation.function_numbers.items()),
    ]
    body = [
        '"""Return the (row, class) probabilities for a table, a dict or a 2-D array that has COLUMNS."""',
        f"x = select_columns(X, COLUMNS, by_name={schema.has_names})",
        *(line for name in schema.names for line in _write_column_readers(notation, name)),
        *_write_constraints(equation, notation),
        f"eta = np.zeros(({len(equation.predictors)}, {'len(x[COLUMNS[0]])' if schema.names else 'len(X)'}))",
    ]
    for index, (intercept, summands) in enumerate(equation.predictors):
        body.append(f"eta[{index}] = {notation.write_number(intercept)}")
        body += ["eta[{}] {}= {}".format(index, *notation.write_summand(summand)) for summand in summands]
    body += ["check_finite(eta)", *_write_probabilities(equation), *_write_return(equation)]
    blocks = [
        inspect.getsource(runtime).replace(f'"""{runtime.__doc__}"""', _HEADER, 1).rstrip(),
        *([inspect.getsource(evaluate_basis_function).rstrip()] * any("basis_function" in line for line in body)),
        "\n".join(constants),
        "\n    ".join(['@np.errstate(all="ignore")\ndef predict_proba(X):', *body]),
    ]
    return "\n\n\n".join(blocks) + "\n"


def _write_cell(cell: Cell) -> str:
    return f"({', '.join(map(write_literal, cell))},)"


def _write_definition(function: Curve | LevelTable) -> str:
    """Return the constant arguments of `np.interp`, `evaluate_spline` or `look_up`."""
    if isinstance(function, Curve):
        values = function.coefficients if function.is_cubic else function.coefficients[:, 0]
        arguments = [write_literal(function.knots.tolist()), write_literal(values.tolist())]
    else:
        entries = (f"{_write_cell(cell)}: {write_literal(value)}" for cell, value in function.values.items())
        arguments = [f"{{{', '.join(entries)}}}", write_literal(function.default)]
    return "(\n    {},\n    {},\n)".format(*arguments)


def _write_column_readers(notation: PythonNotation, name: Hashable) -> Iterator[str]:
    """Yield the statements that validate and convert the column `name`."""
    schema, column = notation.schema, notation.write_column(name)
    arguments = f"{write_literal(name)}, {column}"
    if name in schema.temporal:
        yield f"{column} = read_days({arguments}, {_write_origin(schema, name)})"
    if name not in schema.levels:
        yield f"{column} = read_numbers({arguments})"
        return
    levels = list(schema.levels[name])
    # The text of an interval or a date need not identify it, so another text is not taken to be a new level.
    accepts_new = name in schema.pooled_columns and all(runtime.convert_label(level) == level for level in levels)
    is_missing_new = name in schema.pooled_columns and name not in schema.imputed_columns
    missing = [MISSING_LEVEL] if MISSING_LEVEL in levels else [None] * is_missing_new
    yield f"{column} = read_levels({arguments}, {write_literal(levels)}, {write_literal(missing)}, {accepts_new})"


def _write_origin(schema: Schema, name: Hashable) -> str:
    if schema.temporal[name] == "durations":
        return "datetime.timedelta(0)"
    return f"datetime.datetime(1970, 1, 1{', tzinfo=datetime.timezone.utc' * schema.has_time_zone.get(name, False)})"


def _write_constraints(equation: Equation, notation: PythonNotation) -> Iterator[str]:
    for name, factors, cells in equation.constraints:
        columns = (notation.write_column(item[1]) if item[0] == "column" else notation.write(item) for item in factors)
        yield f"check_cells({write_literal(name)}, [{', '.join(map(_write_cell, cells))}], {', '.join(columns)})"


def _write_probabilities(equation: Equation) -> list[str]:
    """Return the statements that convert the `(predictor, row)` array `eta` to the `(row, class)` array `p`."""
    if equation.response == "softmax":
        return ["p = compute_softmax(eta.T)"]
    tails = f"below, above = {_TAILS[equation.link.name if equation.link else None]}"
    if equation.response == "binary":
        return ["z = eta[0]", tails, f"p = np.column_stack([{', '.join(['above', 'below'][:: equation.schema.sign])}])"]
    return [
        f"z = np.array({write_literal([-math.inf, *equation.cut_points, math.inf])}) - eta.T",
        tails,
        "p = np.zeros((len(z), len(CLASSES)))",
        f"p[:, {list(equation.levels)}] = np.where(z[:, :-1] < 0, np.diff(below), above[:, :-1] - above[:, 1:])",
    ]


def _write_return(equation: Equation) -> list[str]:
    """Return the statements that apply any recalibration. It distinguishes an exact 0 from an underflow."""
    if (update := equation.recalibration) is None:
        return ["return p"]
    excluded = set(range(len(update.intercepts))) - set(equation.levels) if equation.levels else ()
    floors = [
        math.exp(LOG_OF_ZERO) if equation.link is None or index in excluded else math.ulp(0)
        for index in range(len(update.intercepts))
    ]
    return [
        f"log_p = np.log(np.where(p > 0, p, {write_literal(floors)}))",
        f"return compute_softmax({write_literal(update.intercepts.tolist())} + {write_literal(update.slope)} * log_p)",
    ]
