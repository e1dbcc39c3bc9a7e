"""Map encoded features to the design matrix of a linear model, and its coefficients back to their original scale."""
