"""`smooth` for each kind of data."""
