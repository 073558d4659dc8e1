"""What a fill in blocks gives for one variable, or for one level of it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gapless.api.chunked import blocks
from gapless.api.fill_result import FillResult
from gapless.api.summary import Validation
from gapless.methods.fill.calibration import Calibration, Hidden


class Layer(NamedTuple):
    values: xr.Variable
    stderr: xr.Variable
    filled: xr.Variable
    calibration: Calibration
    bounds: tuple[Any, Any]  # numbers, or variables along a record's dimensions
    validation: Validation
    hidden: Hidden | None
    sample: FillResult | None = None


def arrays(
    parts: Mapping[tuple[int, ...], Any],
    sizes: Sequence[Sequence[int]],
    dims: Sequence[Hashable],
    dtype: Any,
) -> tuple[xr.Variable, xr.Variable, xr.Variable]:
    """The three arrays of each block's delayed `Part`, joined."""
    values, stderr, filled = (
        xr.Variable(dims, blocks.joined({key: part[k] for key, part in parts.items()}, sizes, kind))
        for k, kind in enumerate((dtype, dtype, bool))
    )
    return values, stderr, filled


def float_type(variable: xr.Variable) -> Any:
    return variable.dtype if variable.dtype.kind == "f" else np.dtype(np.float64)
