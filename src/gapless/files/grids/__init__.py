"""Arrays with named dimensions: NetCDF, Zarr and MATLAB."""
