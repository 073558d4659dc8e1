"""The algebra of the resolvent form on a GPU. These modules import CuPy."""
