"""Selection and execution of the inference algorithm for a model."""
