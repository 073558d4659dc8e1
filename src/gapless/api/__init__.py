"""The public functions: they check their input once and hand plain arrays down."""
