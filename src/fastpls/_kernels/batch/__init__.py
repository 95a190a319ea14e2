"""Compiled batch kernels."""
