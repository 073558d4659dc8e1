"""A paragraph for a paper's methods section, which says only what this fill did."""

import gapless
from gapless.api.filling.in_memory import InMemory
from gapless.wording import listed

_REGEM = (
    "by the regularized expectation-maximization algorithm of Schneider (2001, J. Climate 14), "
    "with {regress} regression"
)
_KERNEL = "by local linear regression {along}, with a Gaussian kernel of cross-validated bandwidth"
_KINDS = {
    ("floor", "ceiling", "floor and ceiling"): (
        "the estimates nearest to the limit of the observed values were set to it, and the others "
        "were scaled to keep the total"
    ),
    ("ordinal",): "each estimate is the level nearest to the mean",
    ("category",): "each estimate is the likeliest level, from an indicator for each",
    ("circular",): "the cosine and the sine of the direction were estimated",
    ("cumulative",): "the estimates were made never to fall",
}


def paragraph(result: InMemory) -> str:
    summary, version = result.summary, f"gapless {gapless.__version__}"
    if not summary.filled:
        return f"{version} found no gap to fill among the {summary.cells:,} values."
    sentences = [
        f"Of {summary.cells:,} values, {summary.filled:,} ({summary.filled / summary.cells:.1%}) "
        f"were missing and were estimated with {version} (seed {result.options.seed}) "
        f"{_method(result)}. Observed values were not changed."
    ]
    for kind, how in _KINDS.items():
        if own := [name for name, label in result.kinds.items() if label in kind]:
            sentences.append(f"For {listed(own)}, {how}.")
    if (longest := result.options.max_gap) is not None:
        unit = " steps" * isinstance(longest, int)
        sentences.append(f"Gaps longer than {_spelt(longest)}{unit} were left empty.")
    if not (check := result.validation).validated:
        return " ".join([*sentences, "The data were too few to validate the estimates."])
    size = f"{check.hidden_error:.2g} standard deviations"
    if check.hidden_rmse == check.hidden_rmse:
        size = f"{check.hidden_rmse:.3g} {summary.rows[0].units}".strip() + f" ({size})"
    sentences.append(
        f"For validation, {check.count:,} observed values were hidden under displaced copies of "
        f"the real gaps and estimated in the same way. Their root-mean-square error was {size}, "
        f"and {check.coverage:.0%} of them lay within their 90% intervals."
    )
    if result.options.method == "auto":
        sentences.append(
            "These values also weighted the parts of the model and calibrated its standard errors; "
            "the figures above come from two-fold cross-validation of that step."
        )
    sentences.append(
        "The errors assume that whether a value is missing does not depend on its size."
    )
    return " ".join(sentences)


def _spelt(length: object) -> str:
    import pandas as pd

    return str(length if isinstance(length, int | float) else pd.Timedelta(length)).removesuffix(
        " 00:00:00"
    )


def _method(result: InMemory) -> str:
    placed, fitted = result.cells.job.lonlat is not None, result.method
    if result.options.method == "regem":
        regress = str((result.options.regem or {}).get("regress", "mridge")).lower()
        kinds = {"mridge": "multiple ridge", "iridge": "individual ridge"}
        return _REGEM.format(regress=kinds.get(regress, "truncated total least squares"))
    if result.options.method == "kernel":
        return _KERNEL.format(along="over longitude and latitude" if placed else "along time")
    if fitted is None or fitted.plan is None:
        return "as the constant value of their variable"
    *others, last = fitted.plan.phrases(fitted.estimate.calibration.stages)
    if not others:
        return f"as {last}"
    return f"as a weighted sum of {'; '.join(others)}; and {last}"
