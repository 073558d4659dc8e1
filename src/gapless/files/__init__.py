"""From a path to numbers and labels, and back."""
