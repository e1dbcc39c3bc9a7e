"""Array, threading, progress, formatting and validation helpers."""
