"""Discovery of the input images of a run, each paired with its depth file."""
