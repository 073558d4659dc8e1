"""Variables that are not numbers on an endless line: how each is modelled, and read back."""
