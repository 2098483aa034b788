"""The kernels that need Numba. Importing one loads its code from the cache, or compiles it."""
