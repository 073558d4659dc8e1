"""pandas and xarray objects: what their labels say, and results with the same labels."""
