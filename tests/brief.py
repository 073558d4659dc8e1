"""The default fill with few folds, iterations and rounds of validation.

It is for tests of what happens around the fit: reading, labelling and writing.
"""

import contextlib
from unittest import mock

from gapless.methods.fill import division, plan, validation
from gapless.methods.fill.covariance.em import Schedule
from gapless.methods.fill.division import Sizes
from gapless.methods.fill.stages import across

_DIVIDE = division.divide


def shorten_the_fit(patch=setattr):
    def cross_fitting(self, p, usual=plan.Plan.cross_fitting):
        return 5, usual(self, p)[1]._replace(learning=3, settling=1)

    patch(plan.Plan, "cross_fitting", cross_fitting)
    patch(validation, "_ENOUGH", 60)
    patch(validation, "MOST_ROUNDS", 4)
    patch(across, "_WITH_KNOWN_WEIGHTS", Schedule(0, 2, hold_out=False, easing=1))
    patch(across, "_ONWARD", Schedule(0, 1, hold_out=False))


@contextlib.contextmanager
def sizes(sample=1000, window=None):
    """Divide small data as if they were large, in memory and on Dask alike."""
    usual = _DIVIDE

    def divide(shape, given, may_tile=True):
        return usual(shape, Sizes(sample, window) if given == Sizes() else given, may_tile)

    with mock.patch.object(division, "divide", divide):
        yield
