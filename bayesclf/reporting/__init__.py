"""The self-contained HTML report of a fitted classifier."""
