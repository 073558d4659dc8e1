"""Kernel regression. docs/kernel-method.md defines the estimator and describes the engine."""
