"""Dask-backed data, in overlapping blocks. Each block runs the same code as data in memory."""
