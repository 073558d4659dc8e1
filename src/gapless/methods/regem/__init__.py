"""Regularized EM (Schneider 2001). docs/regem-method.md derives the fast forms."""
