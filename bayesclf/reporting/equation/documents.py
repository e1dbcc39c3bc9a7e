"""Write an equation for a reader, as plain text or as LaTeX. The two have the same blocks."""

from collections.abc import Iterator
from typing import ClassVar, override

from ...data.schema import MISSING_LEVEL
from ...inspection.equation.representation import Curve, Equation, LevelTable, Predictor, Recalibration
from .notation import LatexNotation, TextNotation


class TextDocument:
    """The probabilities, each linear predictor, the table of each function, and notes on the columns."""

    notation_class: ClassVar[type[TextNotation]] = TextNotation
    symbols: ClassVar[dict[str, str]] = {
        "logit": "1 / (1 + exp(-({})))",
        "probit": "Phi({})",
        "cloglog": "1 - exp(-exp({}))",
        "identity": "min(max({}, 0), 1)",
        "softmax": "exp(eta[k]) / (sum of exp(eta[j]) over the classes j)",
        "recalibration": "exp(a) * P(y = k)^({})",
        "eta": "eta",
        "class eta": "eta[{}]",
        "<=": "<=",
        "Phi": "Phi",
        "math": "{}",
        "text": "{}",
    }

    def __init__(self, equation: Equation, digits: int) -> None:
        self.equation = equation
        self.notation = self.notation_class(equation.schema, equation.function_numbers, digits)

    def write(self) -> str:
        """Return the whole document."""
        equation, symbols = self.equation, self.symbols
        names = [symbols["eta"]]
        if equation.response == "softmax":
            labels = map(self.notation.write_label, equation.schema.classes.tolist())
            names = list(map(symbols["class eta"].format, labels))
        blocks = [self.align([(left, [right]) for left, right in self._list_probabilities()])]
        blocks += [
            self.align([(name, self._list_addends(item))])
            for name, item in zip(names, equation.predictors, strict=True)
        ]
        if (update := equation.recalibration) is not None:
            blocks.append(self._write_recalibration(update))
        for function in equation.function_numbers:
            blocks.append(self._write_curve(function) if isinstance(function, Curve) else self._write_table(function))
        return "\n\n".join([*blocks, "\n".join(self._list_notes())]).rstrip() + "\n"

    def align(self, equations: list[tuple[str, list[str]]]) -> str:
        """Lay out equations, each given by its left side and by the lines of its right side."""
        return "\n".join(f"{left} = " + f"\n{' ' * (len(left) + 1)}".join(lines) for left, lines in equations)

    def tabulate(self, rows: list[list[str]]) -> str:
        """Lay out a table whose first row is its header."""
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  " + "  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)

    def _list_probabilities(self) -> list[tuple[str, str]]:
        equation, symbols, notation = self.equation, self.symbols, self.notation
        if equation.response == "softmax":
            return [("P(y = k)", symbols["softmax"])]
        inverse_link = symbols[equation.link.name if equation.link else "identity"].format
        if equation.response == "binary":
            return [(f"P(y = {notation.write_label(equation.positive)})", inverse_link(symbols["eta"]))]
        labels = map(notation.write_label, equation.schema.classes[list(equation.levels[:-1])].tolist())
        margins = (f"{notation.write(('estimate', value))} - {symbols['eta']}" for value in equation.cut_points)
        return [
            (f"P(y {symbols['<=']} {label})", inverse_link(margin))
            for label, margin in zip(labels, margins, strict=True)
        ]

    def _list_addends(self, predictor: Predictor) -> list[str]:
        addends = [" ".join(self.notation.write_summand(summand)) for summand in predictor.summands]
        if predictor.intercept or not addends:
            return [self.notation.write(("estimate", predictor.intercept)), *addends]
        return [addends[0].removeprefix("+").replace(" ", "", 1), *addends[1:]]

    def _write_recalibration(self, update: Recalibration) -> str:
        notation, labels = self.notation, self.equation.schema.classes.tolist()
        rows = [
            [notation.write_label(k), notation.write(("estimate", a))]
            for k, a in zip(labels, update.intercepts, strict=True)
        ]
        formula = self.symbols["math"].format(
            self.symbols["recalibration"].format(notation.write(("estimate", update.slope)))
        )
        heading = (
            f"Each of those probabilities is then recalibrated: it is replaced by {formula}, and divided by the total."
        )
        return f"{heading}\n{self.tabulate([['k', 'a'], *rows])}"

    def _write_curve(self, curve: Curve) -> str:
        notation, math = self.notation, self.symbols["math"].format
        description = "is linear between these knots, and constant beyond them:"
        header = [notation.write(curve.argument), "f"]
        if curve.is_cubic:
            description = (
                f"is {math('a + b u + c u^2 + d u^3')}, where {math('u')} is its argument minus the last knot "
                f"{math('t')} that is not above it. Below the first knot it is {math('a + b u')}, with the first row:"
            )
            header = list("tabcd")
        rows = [
            [
                notation.write_location(knot, curve.knots[-1] - curve.knots[0]),
                *(notation.write(("estimate", v)) for v in row),
            ]
            for knot, row in zip(curve.knots, curve.coefficients, strict=True)
        ]
        return f"{math(notation.write(curve))} {description}\n{self.tabulate([header, *rows])}"

    def _write_table(self, table: LevelTable) -> str:
        notation, other = self.notation, self.symbols["text"].format("any other")
        rows = [[*map(notation.write_column, table.columns), "f"]]
        default = {} if table.default is None else {(None,) * len(table.columns): table.default}
        for cell, value in [*table.values.items(), *default.items()]:
            levels = zip(table.columns, cell, strict=True)
            labels = [other if level is None else notation.write_level(column, level) for column, level in levels]
            rows.append([*labels, notation.write(("estimate", value))])
        return f"{self.symbols['math'].format(notation.write(table))} has these values:\n{self.tabulate(rows)}"

    def _list_notes(self) -> Iterator[str]:
        equation, notation, math = self.equation, self.notation, self.symbols["math"].format
        schema = equation.schema
        if equation.link is not None and equation.link.name == "probit":
            yield f"{math(self.symbols['Phi'])} is the standard normal distribution function."
        if equation.response == "ordinal":
            labels = map(notation.write_label, schema.classes[list(equation.levels)].tolist())
            yield f"The classes are ordered {math(' < '.join(labels))}."
        yield "A condition in square brackets is 1 if it holds, and otherwise 0."
        for name in schema.names:
            column = math(notation.write_column(name))
            if name in schema.levels and name not in schema.pooled_columns:
                levels = (math(notation.write_level(name, level)) for level in schema.levels[name])
                yield f"{column} is one of {', '.join(levels)}."
            if MISSING_LEVEL in schema.levels.get(name, ()):
                yield f"A missing value of {column} is the level {math(notation.write_label(MISSING_LEVEL))}."
            if name in schema.temporal and name not in schema.levels:
                origin = " since 1970-01-01" + " UTC" * schema.has_time_zone.get(name, False)
                yield f"{column} is in days{origin if schema.temporal[name] == 'dates' else ''}."
        for _, factors, cells in equation.constraints:
            combinations = (math(f"({', '.join(map(notation.write_label, cell))})") for cell in cells)
            yield f"{math('(' + ', '.join(map(notation.write, factors)) + ')')} is one of {', '.join(combinations)}."


class LatexDocument(TextDocument):
    """A fragment of a document that loads amsmath. Each equation and table may break across pages."""

    notation_class = LatexNotation
    symbols: ClassVar[dict[str, str]] = {
        "logit": r"\frac{{1}}{{1 + \exp(-({}))}}",
        "probit": r"\Phi({})",
        "cloglog": r"1 - \exp(-\exp({}))",
        "identity": r"\min(\max({}, 0), 1)",
        "softmax": r"\frac{\exp(\eta_k)}{\sum_j \exp(\eta_j)}",
        "recalibration": r"\exp(a) \cdot P(y = k)^{{{}}}",
        "eta": r"\eta",
        "class eta": r"\eta_{{{}}}",
        "<=": r"\le",
        "Phi": r"\Phi",
        "math": "${}$",
        "text": r"\text{{{}}}",
    }

    @override
    def align(self, equations: list[tuple[str, list[str]]]) -> str:
        rows = [
            row
            for left, lines in equations
            for row in (f"{left} &= {lines[0]}", *(rf"&\quad {line}" for line in lines[1:]))
        ]
        return _write_environment("align*", "", rows)

    @override
    def tabulate(self, rows: list[list[str]]) -> str:
        lines = [" & ".join(rf"& \quad {cell}" for cell in row) for row in rows]
        return _write_environment("alignat*", f"{{{len(rows[0])}}}", lines)


def _write_environment(name: str, arguments: str, rows: list[str]) -> str:
    body = " \\\\\n".join(rows)
    return f"{{\\allowdisplaybreaks\n\\begin{{{name}}}{arguments}\n{body}\n\\end{{{name}}}}}"
