"""Where the stations of a table lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gapless.data import matrix, names
from gapless.data.pandas import columns
from gapless.data.pandas.columns import Label
from gapless.errors import InputError
from gapless.numerics.arrays import Floats, Ints
from gapless.wording import listed


def lonlat_among(labels: list[Label]) -> list[Floats]:
    found = [
        [label.numbers for label in labels if names.means(kind, label.name) and len(label.known)]
        for kind in ("longitude", "latitude")
    ]
    return [each[0] for each in found if each[0] is not None] if all(found) else []


def looked_up(stations: Any, choices: list[list[Any]]) -> Floats:
    """The places of whichever list of names the table of stations knows best."""
    if isinstance(stations, Mapping):
        rows = matrix.places(list(stations.values()), (len(stations),))
        stations = pd.DataFrame(rows, list(stations), ["lon", "lat"])
    labels = columns.Columns(stations).labels
    if not (found := lonlat_among(labels)):
        raise InputError(
            "The stations need columns named longitude and latitude, "
            f"but have {listed(list(stations.columns))}."
        )
    known, wanted = max(
        (
            (label.values.astype(str), pd.Index(each).astype(str))
            for label in labels
            for each in choices
        ),
        key=lambda pair: pair[1].isin(pair[0]).mean(),
    )
    table = pd.DataFrame(np.column_stack(found), known).dropna().reset_index().drop_duplicates()
    table = table.set_index(table.columns[0]).loc[lambda rows: rows.index.isin(wanted)]
    if len(unknown := wanted.difference(table.index, sort=False)):
        raise InputError(f"The stations have no place for {unknown[0]!r}.")
    if not table.index.is_unique:
        twice = table.index[table.index.duplicated()][0]
        raise InputError(f"The stations have more than one place for {twice!r}.")
    return table.loc[wanted].to_numpy()


def layers(places: Floats, keys: list[list[Any]]) -> Ints:
    """A key that varies at most places, such as a depth or a species, sets layers apart."""
    spots = np.unique(places, axis=0, return_inverse=True)[1].ravel()
    layer = np.zeros(len(places), np.int64)
    for key in keys:
        codes = pd.factorize(pd.Index(key))[0]
        if (pd.Series(codes).groupby(spots).nunique() > 1).mean() > 0.5:
            layer = pd.factorize(layer * len(codes) + codes)[0]
    return layer
