"""What lies around a gap: the inputs from which `boosting.py` corrects the other stages.

Those are linear, and symmetric in time. A flux that saturates in bright light, a river that follows
the last month's rain, and a sensor that lags behind its neighbour are neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gapless.methods.fill.predictions import Input, Prediction
from gapless.methods.fill.series.lags import running_mean
from gapless.methods.fill.stages.across import Across
from gapless.methods.fill.stages.own_series import OwnSeries
from gapless.methods.fill.stages.protocol import Query, Shared, Stage, Training, find
from gapless.numerics.arrays import Floats, Ints

# Of up to this many variables, each is an input. Of more, only those most like the gap's own are.
_MOST_LISTED, _RELATIVES = 12, 6
# Of so many relatives, the changes and the running means are inputs too.
_CLOSE_RELATIVES = 2
_MEMORIES = 4, 32, 256  # of the running means, in steps


@dataclass(frozen=True, eq=False)
class Surroundings:
    name: ClassVar[str] = "boosted trees"
    needs_time: ClassVar[bool] = False

    relatives: Ints  # (variable, rank): the others, by the size of their correlation
    periods: list[float] | None  # None without times

    @classmethod
    def fit(cls, data: Training, earlier: Sequence[Stage], start: Shared | None) -> Surroundings:
        C = find(Across, earlier).fits[-1].model.overall.covariance
        likeness = abs(C) / np.sqrt(C.diagonal()) - np.diag(np.full(len(C), np.inf))
        relatives = np.argsort(-likeness, axis=1)[:, : min(len(C) - 1, _RELATIVES)]
        if not data.timed:
            return cls(relatives, None)
        return cls(
            relatives, sorted({p for cycle in find(OwnSeries, earlier).cycles for p in cycle})
        )

    def forget(self, Z: Floats, earlier: Sequence[Stage]) -> Surroundings:
        """Its inputs all come from the query."""
        return self

    def predict(self, query: Query) -> Prediction:
        Z, (rows, columns) = query.Z, query.asked.nonzero()
        known, related = np.count_nonzero(~np.isnan(Z), axis=1), self.relatives[columns].T
        plain, levels = {"known in the record": known[rows] * 1.0}, dict[str, Floats]()
        if Z.shape[1] <= _MOST_LISTED:
            plain |= {f"variable {j}": column for j, column in enumerate(Z[rows].T)}
        else:
            levels |= {f"relative {k}": Z[rows, own] for k, own in enumerate(related)}
        levels["mean of the record"] = (np.nansum(Z, axis=1) / np.where(known, known, np.nan))[rows]
        if self.periods is not None:
            phases = {f"phase in {p}": query.time[rows] % p for p in self.periods}
            more_plain, more_levels = _along_time(Z, rows, columns, related[:_CLOSE_RELATIVES])
            plain, levels = plain | phases | more_plain, levels | more_levels
        inputs = {Input(self.name, name): values for name, values in plain.items()}
        inputs |= {Input(self.name, name, True): values for name, values in levels.items()}
        return Prediction({}, inputs=inputs)

    def shared(self) -> Shared:
        return {}

    @staticmethod
    def describe(variables: int, placed: bool) -> str:
        return "corrections by gradient-boosted trees"


def _along_time(
    Z: Floats, rows: Ints, columns: Ints, related: Ints
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The gap's edges, and its relatives' recent past. The second are levels."""
    n, known = len(Z), ~np.isnan(Z)
    steps = np.arange(n)[:, None]
    last = np.maximum.accumulate(np.where(known, steps, -1))[rows, columns]
    next_ = np.minimum.accumulate(np.where(known, steps, n)[::-1])[::-1][rows, columns]
    running = {memory: running_mean(Z, memory) for memory in _MEMORIES if len(related)}
    Z = np.pad(Z, ((0, 2), (0, 0)), constant_values=np.nan)  # For steps beyond either end.
    levels = {"last value": Z[last, columns], "next value": Z[next_, columns]}
    plain = {
        "steps since": rows - last,
        "steps until": next_ - rows,
        "share of the gap": (rows - last) / (next_ - last),
        "last change": Z[last, columns] - Z[last - 1, columns],
        "next change": Z[next_ + 1, columns] - Z[next_, columns],
    }
    for k, other in enumerate(related):
        now = Z[rows, other]
        plain[f"last change of relative {k}"] = now - Z[rows - 1, other]
        plain[f"next change of relative {k}"] = Z[rows + 1, other] - now
        plain |= {f"relative {k} over {m}": mean[rows, other] for m, mean in running.items()}
        levels[f"last value, moved with {k}"] = levels["last value"] + now - Z[last, other]
        levels[f"next value, moved with {k}"] = levels["next value"] + now - Z[next_, other]
    return plain, levels
