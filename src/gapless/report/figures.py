"""The report's pictures: where the gaps are, what filled them, and how the hidden values fared."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gapless.api.filling.cells import Cells, shares_a_unit, spreads
from gapless.data.matrix import Quantity
from gapless.methods.fill.calibration import Hidden
from gapless.numerics.arrays import Floats, Ints
from gapless.report import maps
from gapless.report.drawing import BAND, EMPTY, FAINT, FILL, INK, Picture, drawn

_MOST_MAPPED, _MOST_SERIES, _MOST_PIXELS, _MOST_POINTS = 3, 6, 500, 5000
# A series is shown over at most this many records, so that single gaps can be seen.
_WINDOW = 240


class Row(NamedTuple):
    """Pictures that belong side by side."""

    title: str
    pictures: list[Picture]


def _times(cells: Cells) -> tuple[Ints, Any]:
    """The records in order, and their places along an axis."""
    time, given = cells.job.time, cells.matrix.time
    if time is None:
        return np.arange(len(cells.gaps)), np.arange(len(cells.gaps)) + 1
    order = np.argsort(time)
    if getattr(getattr(given, "dtype", None), "tz", None):
        given = given.tz_localize(None)
    given = np.asarray(given if cells.matrix.dates is None else cells.matrix.dates)
    if given.dtype.kind in "Miuf":
        return order, given[order]
    return order, (time[order] - time.min()) / 86400


def _axis_name(cells: Cells, at: Any) -> str:
    if cells.job.time is None:
        return "record"
    return (
        ""
        if at.dtype.kind == "M"
        else "time"
        if np.asarray(cells.matrix.time).dtype.kind in "iuf"
        else "days from the start"
    )


def _busiest(cells: Cells, count: int) -> list[Quantity]:
    filled = cells.filled.sum(axis=0)
    gappy = [q for q in cells.matrix.quantities if filled[q.columns].any()]
    return sorted(gappy, key=lambda q: -filled[q.columns].sum())[:count]


def _named(quantity: Quantity) -> str:
    return f"{quantity.name}" + f" ({quantity.units})" * bool(quantity.units)


def gaps(cells: Cells) -> list[Picture]:
    pictures: list[Picture] = []
    (order, at), missing = _times(cells), np.isnan(cells.matrix.X)
    used = ~(missing & ~cells.filled).all(axis=0)
    for quantity in _busiest(cells, 1):
        if found := maps.of(cells.matrix, quantity, cells.filled):
            share = np.where(used, 100 * cells.filled.mean(axis=0), np.nan)
            caption = (
                f"Percent of the records filled at each place: {quantity.name}. Grey is left empty."
            )
            found.draw(pictures, caption, share, "Oranges", (0, np.nanmax(share)))
    if not pictures:
        with drawn(pictures, "Each row is a variable, and each column a record.") as axes:
            _draw_pattern(axes, (cells.filled[order].T, (missing & ~cells.filled)[order].T))
    if len(order) > 1 and used.sum() > 1:
        with drawn(pictures, "The share of each record that was filled.") as axes:
            step = len(order) // _MOST_PIXELS + 1
            share = _binned(cells.filled[order][:, used].mean(axis=1), step, 0)
            axes.fill_between(at[::step], share, step="mid", color=FILL, lw=0)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set(xlabel=_axis_name(cells, at), ylim=(0, None))
    return pictures


def _binned(values: Any, step: int, axis: int) -> Floats:
    starts = np.arange(0, values.shape[axis], step)
    sizes = np.diff(starts, append=values.shape[axis])
    return np.add.reduceat(values, starts, axis, float) / np.expand_dims(
        sizes, tuple(range(1, values.ndim - axis))
    )


def _draw_pattern(axes: Any, kinds: tuple[Any, Any]) -> None:
    p, n = kinds[0].shape
    filled, empty = (
        _binned(_binned(kind, p // _MOST_PIXELS + 1, 0), n // _MOST_PIXELS + 1, 1) for kind in kinds
    )
    colours = {"observed": FAINT, "filled": FILL, "left empty": EMPTY}
    image = np.dstack([1 - filled - empty, filled, empty]) @ list(map(to_rgb, colours.values()))
    axes.imshow(
        image.clip(0, 1),
        aspect="auto",
        interpolation="nearest",
        extent=(0.5, n + 0.5, p + 0.5, 0.5),
    )
    axes.set(xlabel="record", ylabel="variable")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    handles = [Patch(fc=colour, ec=FAINT, label=name) for name, colour in colours.items()]
    axes.legend(handles=handles, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def comparisons(cells: Cells) -> list[Row]:
    values = cells.at(0.0)
    errors = cells.errors()
    rows = []
    mapped = np.zeros(cells.gaps.shape[1], bool)
    for quantity in _busiest(cells, _MOST_MAPPED):
        if found := maps.of(cells.matrix, quantity, cells.filled):
            rows += _before_and_after(cells, quantity, found, values, errors)
            mapped[quantity.columns] = True
    counts = cells.filled.sum(axis=0)
    ranked = np.flatnonzero(counts)[np.argsort(-counts[counts > 0], kind="stable")]
    if not len(ranked) or len(values) < (20 if mapped.any() else 2):
        return rows
    # From the most gaps to the fewest, so that the choice flatters nothing.
    count = min(2 if mapped.any() else _MOST_SERIES, len(ranked))
    picked = ranked[((np.arange(count) + 0.5 * mapped.any()) * len(ranked) / count).astype(int)]
    pictures: list[Picture] = []
    lower, upper = cells.interval(0.9)
    for j in picked:
        with drawn(pictures, cells.matrix.form.column_name(int(j)), 4.2, 2.4) as axes:
            if cells.job.time is None:
                _draw_spread(axes, values[:, j], cells.filled[:, j])
            else:
                _draw_series(axes, cells, j, (values, lower, upper))
    title = "Observed values are dark. Filled ones are orange"
    return [
        *rows,
        Row(
            title + (", with their 90 % intervals." if cells.job.time is not None else "."),
            pictures,
        ),
    ]


def _before_and_after(
    cells: Cells, quantity: Quantity, found: maps.Map, values: Floats, errors: Floats
) -> list[Row]:
    """A record with a usual share of gaps, and a bad one."""
    order, at = _times(cells)
    columns = found.columns.ravel()
    rows = []
    counts = cells.filled[order][:, columns].sum(axis=1)
    ranked = np.flatnonzero(counts)[np.argsort(counts[counts > 0], kind="stable")]
    for k in (
        dict.fromkeys(ranked[[len(ranked) // 2, len(ranked) * 9 // 10]]) if len(ranked) else ()
    ):
        i, pictures = order[k], list[Picture]()
        limits = np.nanquantile(values[i, columns], [0.005, 0.995])
        spread = np.where(cells.filled[i] & np.isfinite(errors[i]), errors[i], np.nan)
        with warnings.catch_warnings(action="ignore"):
            found.draw(pictures, "Before", cells.matrix.X[i], "viridis", limits)
            found.draw(pictures, "After", values[i], "viridis", limits)
            found.draw(
                pictures,
                "Standard error",
                spread,
                "magma_r",
                (0, np.nanquantile(spread[columns], 0.99)),
            )
        when = (
            str(np.datetime_as_string(at[k], "auto")) if at.dtype.kind == "M" else f"record {i + 1}"
        )
        rows.append(Row(_named(quantity) + f", {when}" * (len(order) > 1), pictures))
    return rows


def _draw_series(axes: Any, cells: Cells, j: int, curves: tuple[Floats, Floats, Floats]) -> None:
    order, at = _times(cells)
    width = min(_WINDOW, len(order))
    counts = np.convolve(cells.filled[order, j], np.ones(width), "valid")
    start = int(np.argmin(abs(counts - width / 3) + width * (counts == 0)))
    order, at = order[start : start + width], at[start : start + width]
    values, lower, upper = (curve[order, j] for curve in curves)
    filled = cells.filled[order, j]
    near = np.convolve(filled, np.ones(3))[1:-1] > 0
    axes.fill_between(at, lower, upper, near, color=BAND, lw=0)
    axes.plot(at, np.where(near, values, np.nan), color=FILL, lw=1)
    axes.plot(at, np.where(filled, np.nan, values), ".-", color=INK, lw=0.9, ms=1.8)
    axes.set_xlabel(_axis_name(cells, at))


def _draw_spread(axes: Any, values: Floats, filled: Any) -> None:
    known = np.isfinite(values)
    parts = values[known & ~filled], values[known & filled]
    axes.hist(
        parts, int(np.clip(np.sqrt(known.sum()), 5, 30)), stacked=True, color=["#52606d", FILL]
    )
    axes.set_ylabel("records")


def checks(cells: Cells, hidden: Hidden) -> list[Picture]:
    pictures: list[Picture] = []
    some = np.random.default_rng(0).permutation(len(hidden.truth))[:_MOST_POINTS]
    truth = hidden.truth[some]
    estimate = (hidden.truth - hidden.errors)[some]
    columns = hidden.columns[some]
    caption = "Known values that were hidden, against their estimates"
    if not shares_a_unit(cells.matrix):
        X = cells.matrix.X
        centre = np.nansum(X, axis=0) / np.maximum(np.sum(~np.isnan(X), axis=0), 1)
        if len(X) == 1:
            centre = cells.matrix.in_layer(np.add, centre) / cells.matrix.in_layer(
                np.add, 1.0 * ~np.isnan(X[0])
            ).clip(1)
        truth, estimate = (
            (v - centre[columns]) / spreads(cells.matrix)[columns] for v in (truth, estimate)
        )
        caption += ", in standard deviations from each variable's mean"
    with drawn(pictures, caption + ".", 4.2, 3.6) as axes:
        axes.scatter(
            truth, estimate, 7, FILL, alpha=float(np.clip(600 / len(some), 0.2, 0.8)), lw=0
        )
        axes.axline((truth[0], truth[0]), slope=1, color=INK, lw=0.8)
        ends = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
        axes.set(xlabel="hidden value", ylabel="estimate", xlim=ends, ylim=ends)
    levels = np.linspace(0, 1, 51)[1:-1]
    caption = "On the diagonal the intervals are right. Below it they are too narrow."
    with drawn(pictures, caption, 4.2, 3.6) as axes:
        axes.plot([0, 1], [0, 1], color=INK, lw=0.8)
        axes.plot(levels, list(map(hidden.coverage, levels)), color=FILL, lw=2)
        axes.set(xlabel="share that an interval should hold", ylabel="share that it held")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(PercentFormatter(1))
    return pictures
