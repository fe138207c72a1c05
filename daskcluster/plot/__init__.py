"""Plots. Each returns Matplotlib axes."""

from daskcluster.plot.density import *  # noqa: F403
from daskcluster.plot.pictures import *  # noqa: F403
from daskcluster.plot.selection import *  # noqa: F403
from daskcluster.plot.spectrum import *  # noqa: F403
from daskcluster.plot.trees import *  # noqa: F403
