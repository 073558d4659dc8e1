"""`gapless smooth` on files. A table may become a map, and a grid be read at a table's points."""
