"""What `fill` does between its arguments and its result."""
