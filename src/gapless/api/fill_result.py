"""What `fill` returns."""

import os
from typing import TYPE_CHECKING, Any

from gapless.api.filling.in_memory import FillModel, InMemory
from gapless.api.filling.summary import Summary, Validation
from gapless.methods.fill.plan import Plan
from gapless.numerics.arrays import Ints

if TYPE_CHECKING:
    from gapless.api.filling.lazy import Lazy


class FillResult:
    """Data with their gaps filled, and how far to trust each filled value.

    Each array has the input's type, shape and labels. Those of Dask-backed data are Dask-backed
    too, and share their work: compute together those that you need.

    Attributes
    ----------
    method : str
    seed : int
        As `fill` was called.
    """

    def __init__(self, outcome: InMemory | Lazy, is_chunked: bool = False) -> None:
        self._outcome, self._is_lazy = outcome, not isinstance(outcome, InMemory)
        self._needs_chunks = is_chunked and not self._is_lazy
        self.method, self.seed = outcome.options.method, outcome.options.seed

    def _like_input(self, array: Any) -> Any:
        return array.chunk() if self._needs_chunks else array

    @property
    def values(self) -> Any:
        """The filled data. Observed values are untouched, and gaps that were left empty are NaN."""
        return self._like_input(self._outcome.values)

    @property
    def stderr(self) -> Any:
        """The standard error of each filled value; 0 where observed."""
        return self._like_input(self._outcome.stderr)

    @property
    def filled(self) -> Any:
        """True where a value was estimated."""
        return self._like_input(self._outcome.filled)

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of intervals that hold this share of the true values."""
        lower, upper = map(self._like_input, self._outcome.interval(level))
        return lower, upper

    def quantile(self, level: float) -> Any:
        """The data, with each gap at the value that this share of its possibilities lie below."""
        return self._like_input(self._outcome.quantile(level))

    @property
    def kinds(self) -> dict[Any, str]:
        """What each variable was taken for, by its name. Those of a bare matrix go by number."""
        return self._outcome.kinds

    def draws(self, count: int, seed: int | None = 0) -> Any:
        """Completed copies of the data for multiple imputation.

        In each, the gaps miss their estimates as the true values might, neighbours together.
        They come along a new first axis, which xarray data call "draw"; for pandas, as a list.
        Large Dask-backed data have none.
        """
        return self._outcome.draws(count, seed)

    @property
    def validation(self) -> Validation:
        """The error to expect, and the error and coverage on known values that were hidden."""
        return self._outcome.validation

    @property
    def summary(self) -> Summary:
        """What was found and done, and each variable's counts and error. It prints as a table.

        For large Dask-backed data, reading it computes the whole fill.
        """
        return self._outcome.summary

    @property
    def empty_columns(self) -> Ints:
        """The numbers of the variables that were never observed, and stay empty."""
        return self._outcome.empty_columns

    @property
    def model(self) -> FillModel:
        """The fitted model: its mean, its covariance, and `fill` for new records."""
        return self._outcome.model

    @property
    def plan(self) -> Plan | None:
        """What the default method chose for these data, to be printed. None for other methods."""
        return self._outcome.plan

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write one self-contained HTML page that shows the fill and how far to trust it.

        Of large Dask-backed data it computes and shows only the middle.
        """
        from gapless import report

        if self._is_lazy:
            title = f"{title or 'Filled data'}: an excerpt"
        report.write(self._outcome.excerpt(), path, title)

    def __repr__(self) -> str:
        if isinstance(self._outcome, InMemory):
            return str(self.summary)
        return "\n".join([*self._outcome.notes, "The fill is lazy.", str(self.validation)])

    def _repr_html_(self) -> str | None:
        return None if self._is_lazy else self.summary._repr_html_()
