"""Numba decorators, intrinsics and array helpers that all kernels share."""
