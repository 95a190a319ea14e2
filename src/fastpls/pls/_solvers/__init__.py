"""Solvers: validated arrays in, an immutable model out."""
