"""Validation, threading, linear algebra and the cost model."""
