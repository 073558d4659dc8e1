"""Draws the manual's pictures: `uv run --group peers python -m docs.pictures.draw`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import gapless
from tests.synthetic import peaks, rms


def panels(name, images):
    """Each image is a title, its values, a colour map and its limits. Points come as (x, y)."""
    figure, axes = plt.subplots(
        1, len(images), figsize=(3 * len(images), 2.6), layout="constrained"
    )
    for ax, (title, values, colours, (low, high)) in zip(axes, images, strict=True):
        style = {"cmap": colours, "vmin": low, "vmax": high}
        if isinstance(values, tuple):
            shown = ax.scatter(*values[0].T[::-1], c=values[1], s=4, **style)
        else:
            shown = ax.imshow(values, origin="lower", extent=(0, 1, 0, 1), **style)
        ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[], yticks=[], aspect=1)
        ax.set_title(title, fontsize=10)
        figure.colorbar(shown, shrink=0.85)
    figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=80)


def waves(a, b):
    return np.sin(7 * a) * np.cos(4 * b)


rng, axis = np.random.default_rng(0), np.linspace(0, 1, 200)
x = rng.random((4000, 2))
y = waves(*x.T) + 0.5 * rng.normal(size=len(x))
surface = gapless.smooth(y, x, grid=(axis, axis))
miss = surface.values - waves(axis[:, None], axis)
panels(
    "surface",
    [
        ("4,000 samples, noise 0.5", (x, y), "viridis", (-1.5, 1.5)),
        ("smoothed", surface.values, "viridis", (-1.5, 1.5)),
        (f"error, rms {rms(miss):.2f}", miss, "RdBu_r", (-0.3, 0.3)),
        ("standard error", surface.stderr, "magma", (0, 0.3)),
    ],
)

truth = peaks(50)
gappy = np.where(rng.random(truth.shape) < 0.2, np.nan, truth)
restored = gapless.smooth(gappy, degree=2).values
panels(
    "peaks",
    [
        ("a fifth missing", gappy, "viridis", (-7, 8)),
        ("restored", restored, "viridis", (-7, 8)),
        (f"error, rms {rms(restored - truth):.3f}", restored - truth, "RdBu_r", (-0.1, 0.1)),
    ],
)
