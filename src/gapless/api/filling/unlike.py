"""Says where a variable was filled under conditions in which it was never observed."""

import numpy as np

from gapless.api.filling.cells import Cells

# Only tables of up to so many variables are looked at, and only variables with so many values.
_WIDEST, _FEWEST = 100, 20
# A condition is new if it lies beyond those that were seen by this share of their range. It is
# named if that holds for this share of a variable's gaps.
_BEYOND, _LEAST_SHARE = 0.25, 0.25
_MOST_NAMED, _MOST_RECORDS = 3, 5000


def notes(cells: Cells) -> list[str]:
    """Snow depths that are blank all summer are no gaps like others, and no test can tell."""
    matrix, found = cells.matrix, []
    if matrix.lonlat is not None or matrix.absent is not None or matrix.X.shape[1] > _WIDEST:
        return []
    some = slice(None, None, len(matrix.X) // _MOST_RECORDS + 1)
    X, filled = matrix.X[some], cells.filled[some]
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    for j in np.flatnonzero((counts >= _FEWEST) & (filled.sum(axis=0) >= _FEWEST / 2)).tolist():
        seen, others = X[~np.isnan(X[:, j])], X[filled[:, j]]
        low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
        margin = np.where(
            np.sum(~np.isnan(seen), axis=0) >= _FEWEST, _BEYOND * (high - low), np.inf
        )
        shares = np.mean((others < low - margin) | (others > high + margin), axis=0)
        if shares[k := int(shares.argmax())] >= _LEAST_SHARE:
            found.append(
                f"Extrapolated: in {shares[k]:.0%} of the gaps of {matrix.form.column_name(j)}, "
                f"{matrix.form.column_name(k)} is far from the {low[k]:.4g} to {high[k]:.4g} "
                "that it was beside the observed values. Nothing like those rows was observed."
            )
    return found[:_MOST_NAMED]
