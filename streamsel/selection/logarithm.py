"""A logarithm without calls or branches, so that LLVM can vectorize the loops that use it."""

import math

import numpy as np

from streamsel._numba.compilation import compile_inline

_FRACTION_BITS = 52
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Taylor coefficients of atanh(s) / s in s**2, highest order first. Here s**2 < 0.03.
_COEFFICIENTS = tuple(1 / odd for odd in range(19, 0, -2))


@compile_inline
def log1p(x: float) -> float:
    """Return ln(1 + x) to 15 digits, or a large negative number for x <= -1."""
    bits = np.float64(max(1 + x, 1e-300)).view(np.int64)
    exponent = bits - _SQRT_HALF_BITS >> _FRACTION_BITS
    mantissa = np.int64(bits - (exponent << _FRACTION_BITS)).view(np.float64)
    fraction = mantissa - 1 if exponent else x  # 1 + x has lost the last digits of a small x.
    s = fraction / (2 + fraction)
    series = 0.0
    for coefficient in _COEFFICIENTS:
        series = series * (s * s) + coefficient
    return float(2 * s * series + exponent * math.log(2))
