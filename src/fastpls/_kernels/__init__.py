"""Compiled kernels. Each .pxd file is the documented interface of its module."""
