"""Supervised sparse manifold regression, and the graph that it is built on."""

from .graph import Neighbors, biased_distances, gaussian_weights, laplacian, supervised_neighbors

__all__ = ["Neighbors", "biased_distances", "gaussian_weights", "laplacian", "supervised_neighbors"]
