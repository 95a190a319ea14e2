"""Kernels of sparse PLS, local PLS, interval selection and missing values."""
