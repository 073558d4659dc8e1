"""The stages that predict the gaps. `protocol.py` says what a stage is, and each has a file."""
