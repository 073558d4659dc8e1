"""Data that are worked on piece by piece: windows of records, tiles, and Dask's tasks."""
