"""The input validation of `LinearProbability`."""

import pytest

import bayesclf as bc

from ... import datasets


def test_three_classes_raise():
    with pytest.raises(bc.DataError, match="impose an order"):
        bc.LinearProbability().fit(*datasets.load_iris())
