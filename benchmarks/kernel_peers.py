"""The peers, each called as its documentation advises. All compute the local mean, in float64."""

import contextlib
import io
import os

import numpy as np
from scipy.ndimage import map_coordinates


def read_linearly(values, cells):
    """A regular grid's values at (d, q) places counted in cells."""
    if len(cells) > 1:
        return map_coordinates(values, cells, order=1)
    below = cells[0].astype(np.intp)
    return values[below] + (cells[0] - below) * np.diff(values)[below]


def frame(x, h, per_bandwidth, margin, targets):
    """The corner, step and shape of a grid around the samples. It includes any target grid."""
    step = h / per_bandwidth
    if targets is not None:
        spacing = targets[0][1] - targets[0][0]
        step = spacing / max(round(spacing / step), 1)
    low = step * np.floor((x.min(axis=0) - margin * h) / step)
    return low, step, np.ceil((x.max(axis=0) + margin * h - low) / step).astype(int) + 1


def read(values, low, step, x, targets):
    if targets is None:
        return read_linearly(values, ((x - low) / step).T)
    cells = [
        np.rint((axis - start) / step).astype(int) for axis, start in zip(targets, low, strict=True)
    ]
    return values[np.ix_(*cells)].ravel()


def barnes(x, y, h, targets, per_bandwidth, passes):
    from fastbarnes.interpolation import barnes

    low, step, shape = frame(x, h, per_bandwidth, 3, targets)
    values = barnes(x, y, h, low, step, tuple(shape.tolist()), num_iter=passes).T
    return read(values, low, step, x, targets)


def kdepy(x, y, h, targets, per_bandwidth):
    from KDEpy import FFTKDE
    from KDEpy.utils import cartesian

    low, step, shape = frame(x, h, per_bandwidth, 0.5, targets)
    nodes = cartesian(
        [start + step * np.arange(count) for start, count in zip(low, shape, strict=True)]
    )
    lifted = y - y.min() + 1  # Its weights must be positive.
    weights, sums = (FFTKDE(bw=h).fit(x, w).evaluate(nodes).reshape(shape) for w in (None, lifted))
    with np.errstate(all="ignore"):
        return read(sums / weights, low, step, x, targets) * lifted.mean() + y.min() - 1


def keops(x, y, h, targets):
    os.environ.setdefault("CXXFLAGS", "-march=native -ffast-math")
    os.environ.setdefault("PYKEOPS_VERBOSE", "0")
    with contextlib.redirect_stdout(io.StringIO()):
        from pykeops.numpy import LazyTensor

        scaled = x / (h * np.sqrt(2))
        weights = (-LazyTensor(scaled[:, None]).sqdist(LazyTensor(scaled[None]))).exp()
        sums = weights @ np.column_stack([np.ones(len(y)), y])
    return sums[:, 1] / sums[:, 0]


def opencv(image, h, separable):
    import cv2

    size, present = 2 * int(np.ceil(4.5 * h)) + 1, ~np.isnan(image)
    line = cv2.getGaussianKernel(size, h)

    def blur(values):
        if separable:
            return cv2.sepFilter2D(values, -1, line, line, borderType=cv2.BORDER_CONSTANT)
        return cv2.filter2D(values, -1, line @ line.T, borderType=cv2.BORDER_CONSTANT)

    return (blur(np.where(present, image, 0)) / blur(present.astype(float))).ravel()


def fastlpr(x, y, degree):
    """Twenty candidates, in its standardized units, and the minimum of its score."""
    with contextlib.redirect_stdout(io.StringIO()):
        from fastlpr import cv_fastlpr

        candidates = np.geomspace(0.02, 0.5, 20)[:, None] * np.ones(x.shape[1])
        return cv_fastlpr(x, y, candidates, {"order": degree, "dstd": 0, "N": 317}).yhat.ravel()
