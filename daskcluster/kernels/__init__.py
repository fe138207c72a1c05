"""NumPy and Numba code that works on one block and knows nothing of Dask."""
