"""A Series or a DataFrame as a matrix, and the way back."""
