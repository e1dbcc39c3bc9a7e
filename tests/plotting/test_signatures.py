"""The annotations of the plot functions can be evaluated, as `help` and notebooks require."""

import inspect

import pytest

import bayesclf


@pytest.mark.parametrize("name", [name for name in bayesclf.__all__ if name.startswith("plot_")])
def test_plot_function_has_a_signature(name):
    assert inspect.signature(getattr(bayesclf, name)).return_annotation.__name__ in ("Axes", "Figure")
