"""Models of one variable along time: its seasons, and its trend and noise."""
