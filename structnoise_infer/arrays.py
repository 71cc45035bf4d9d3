"""Array types that both packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Float32 = NDArray[np.float32]
