"""`export_equation`: an `Equation` as text, LaTeX or Python source."""
