"""The errors and warnings that gapless raises."""


class InputError(ValueError):
    """The data, a file or an option cannot be used. The message names the cause."""


class DivergenceError(InputError):
    """An iteration ran away on these data with these options, so it has no values to give."""


class ConvergenceWarning(UserWarning):
    """The iterations ran out before the filled values settled."""


class SuspectValueWarning(UserWarning):
    """A value far outside the others was taken for a gap, or was left out of the fit."""


class EmptyColumnWarning(UserWarning):
    """A column has no value at all, so it stays empty."""
