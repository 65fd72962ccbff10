"""Functions that the pickles in this directory import by name. Do not move or change them."""


def compute_smoothed_precision(a, b, c, d):
    """Return the precision of a term for a class, with add-one smoothing."""
    return (a + 1) / (a + b + 2)
