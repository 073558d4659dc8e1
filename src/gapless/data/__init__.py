"""What the data mean: their time, places, series, measurements and gaps."""
