"""Linear and kernel partial least squares."""
