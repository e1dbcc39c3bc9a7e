"""The `export_equation` function."""

from typing import Any

from ...exceptions import UnavailableError
from ...families.links import LINKS
from ...inspection.equation.builder import build_equation
from ...utils.validation import check_choice, check_integer
from .documents import LatexDocument, TextDocument
from .python_source import write_python

_DOCUMENTS = {"text": TextDocument, "latex": LatexDocument}


def export_equation(classifier: Any, language: str = "text", *, digits: int = 6) -> str:
    """Write out the point model of a fit, with every coefficient, knot and constant.

    The point model has the estimate of a point fit, or else the posterior mean coefficients and cut points. So for a
    posterior it differs slightly from `predict_proba`, which averages the probabilities over the draws. A new group
    has the effect 0.

    Parameters
    ----------
    classifier : estimator
        A fitted regression, `GAM`, `LDA` or `LinearProbability`, or a `RecalibratedClassifier` or `ConformalClassifier`
        of one.
    language : {"text", "latex", "python"}, default="text"
        "latex" needs the package amsmath. "python" is a module that imports only NumPy and the standard library, and
        defines `predict_proba(X)` for a table, a dict or a 2-D array. That function raises `ValueError` for a level
        that the fit does not accept, and for a missing value that the fit would integrate out.
    digits : int, default=6
        The significant digits of the estimates in "text" and "latex". "python" has all digits.

    Returns
    -------
    str
        Names and levels are quoted or escaped, so none is read as code or markup.

    Raises
    ------
    UnavailableError
        If the classifier has no linear predictor, follows the steps of a pipeline, or has a user-defined term or link.

    See Also
    --------
    plot_nomogram : The same model as a points chart.

    Examples
    --------
    >>> import pandas as pd, bayesclf as bc
    >>> data = pd.DataFrame({"dose": [0, 0, 0, 0, 1, 1, 1, 1], "y": [0, 0, 0, 1, 0, 1, 1, 1]})
    >>> classifier = bc.LogisticRegression(formula="y ~ dose", inference="classical").fit(data)
    >>> print(bc.export_equation(classifier, digits=3))  # doctest: +ELLIPSIS
    P(y = 1) = 1 / (1 + exp(-(eta)))
    <BLANKLINE>
    eta = -1.1
        + 2.2 * dose
    ...
    """
    check_choice("language", language, [*_DOCUMENTS, "python"])
    check_integer("digits", digits, 1)
    equation = build_equation(classifier, "export_equation")
    if equation.link is not None and type(equation.link) not in map(type, LINKS.values()):
        raise UnavailableError(
            f"link={equation.link!r} is user-defined, so it has no written form. Use one of {list(LINKS)}."
        )
    return write_python(equation) if language == "python" else _DOCUMENTS[language](equation, digits).write()
