"""Models of the features given the class."""
