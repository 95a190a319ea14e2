"""Compiled detector kernels."""
