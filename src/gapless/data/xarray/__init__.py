"""A DataArray or a Dataset as a matrix, and the way back."""
