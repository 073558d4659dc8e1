"""Numerics on an NVIDIA GPU. These modules import CuPy, so they are imported only when needed."""
