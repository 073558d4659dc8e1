"""Smooths the variables of a NetCDF, Zarr or MATLAB file, and adds the estimates to it."""

from collections.abc import Sequence
from pathlib import Path

from gapless.api.smoothing import cubes
from gapless.data.matrix import Hints
from gapless.errors import InputError
from gapless.files import formats
from gapless.files.document import Room, Target
from gapless.files.grids.document import GridFile
from gapless.files.grids.matlab import MatFile
from gapless.files.smoothing.request import Bandwidths, Request

# About what smoothing a grid takes on the sphere, with its standard errors.
_BYTES_PER_CELL = 300


def run(
    sources: Sequence[Path], hints: Hints, request: Request, target: Target, room: Room
) -> tuple[list[str], Bandwidths]:
    """Returns what was found, in words, and the bandwidths."""
    if hints.by or request.pool:
        raise InputError("--by and --pool are for tables. In a grid, --x names the axes to use.")
    x, options = list(request.x), request.options()
    source: MatFile | GridFile
    if formats.of(sources[0]) == "MATLAB":
        source = MatFile(
            sources, hints._replace(time=False), [*x, *filter(None, [request.weights])]
        )
    else:
        source = GridFile(sources, hints, lambda cells: room.holds(_BYTES_PER_CELL * cells))
    dataset = source.data
    if request.at:
        from gapless.files.smoothing.tables import points

        options = options._replace(at=points(request, hints)[1])
    elif request.grid and all(name in dataset.variables for name in x):
        options = options._replace(grid=request.axes([dataset[name].values for name in x]))
    if isinstance(source, GridFile) and source.is_lazy:
        from gapless.files.grids import streaming

        with room.workspace(target, sources, 5 * dataset.nbytes) as work:
            result = streaming.run_smooth(source, x or None, options, hints, work)
            source.write_smooth(target, result, False)
        return source.notes + work.notes, result.bandwidth
    result = cubes.run(dataset, x or None, None, options, hints)
    source.write_smooth(target, result, bool(request.at or request.grid))
    return [*source.notes, *result.notes], result.bandwidth
