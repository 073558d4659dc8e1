"""Gaussian sums of weight columns, and their moments, by three paths: direct, lattice and grid."""
