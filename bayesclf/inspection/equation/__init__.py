"""The point model of a fit as data, from which the exported equations and the nomogram are made."""
