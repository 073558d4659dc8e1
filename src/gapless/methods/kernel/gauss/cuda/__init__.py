"""The direct path on a GPU. These modules import CuPy."""
