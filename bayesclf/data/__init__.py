"""Conversion, validation and encoding of the input data. `preprocessing.py` shows the order of the steps."""
