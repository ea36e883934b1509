"""With no framework's arrays there is nothing to differentiate, and the results are NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from solvers.autodiff.call import Call, handed_over
from solvers.gradients import Key


def solve(call: Call, arrays: Sequence[Any]) -> dict[Key, Any]:
    gradient = call.gradient(call.request(arrays), None)
    result = gradient.forward()
    values = {key: handed_over(gradient, x, np, None) for key, x in result.values.items()}
    return values | {"status": handed_over(gradient, result.status, np, None)}
