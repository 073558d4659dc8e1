"""Speed: compiled kernels, small factorizations and the thread pool. No statistics."""
