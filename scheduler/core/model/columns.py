"""Arrays with one entry for each node, in the order of the node table."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Column = NDArray[np.int64]
Scores = NDArray[np.float64]
