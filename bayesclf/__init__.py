"""Bayesian classifiers on PyMC and ArviZ, with credible intervals for everything they report."""

from importlib.metadata import version as _version

import lazy_loader as _lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first use, so a fit loads only the layers that it needs.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__version__ = _version("bayesclf")
