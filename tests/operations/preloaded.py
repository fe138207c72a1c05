"""What a worker would spend its first seconds on, done once in the process that workers are forked from."""

import gc

import numpy as np

import daskcluster as dc
from daskcluster.kernels.values import finite_rows

for name in dc.__all__:
    getattr(dc, name)
finite_rows(np.ones((2, 2)))  # Numba sets itself up at its first kernel
gc.freeze()
