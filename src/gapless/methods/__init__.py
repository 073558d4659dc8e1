"""The statistics, on float arrays in which NaN marks a gap."""
