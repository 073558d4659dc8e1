"""The default fill with few folds, iterations and rounds of validation.

It is for tests of what happens around the fit: reading, labelling and writing.
"""

from gapless.methods.fill import plan, validation


def shorten_the_fit(patch=setattr):
    def cross_fitting(self, p, usual=plan.Plan.cross_fitting):
        return 5, usual(self, p)[1]._replace(learning=4, settling=2)

    patch(plan.Plan, "cross_fitting", cross_fitting)
    patch(validation, "_ENOUGH", 60)
