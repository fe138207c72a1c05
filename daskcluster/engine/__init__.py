"""Row blocks, passes over them, and the memory that they may use. Only this layer builds Dask graphs."""
