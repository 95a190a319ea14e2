"""Compiled manifold kernels."""
