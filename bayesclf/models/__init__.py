"""One file for each model: its PyMC model, its fast twin, and its class probabilities."""
