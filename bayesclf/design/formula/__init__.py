"""Parsing and evaluation of model formulas."""
