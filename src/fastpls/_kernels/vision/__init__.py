"""Compiled vision kernels."""
