"""The default fill. docs/fill-method.md describes the model."""
