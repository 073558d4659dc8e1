"""What the name of a column or a variable says about it."""

import re
from typing import Any

import numpy as np

from gapless.numerics.arrays import Floats

_PATTERNS = {
    "time": r"(.*[\W_])?(year|yr|day|doy|hour|minute|date|time|datetime|timestamp)",
    "longitude": r"(x|nav_)?(lon|lng|long|longitude)s?(\s*[(\[].*|_(rho|deg|dd|[tuv]))?",
    "latitude": r"(x|nav_)?(lat|latitude)s?(\s*[(\[].*|_(rho|deg|dd|[tuv]))?",
    "level": r"(depth|level|lev|height|altitude|elevation)(\s*[(\[].*|_c?m)?",
    "record": r"(sample|record|obs|observation|index|row|case|subject|member)s?",
    "mask": r"(.*_)?(land|sea|ocean|land_?sea|lake|t)_?(binary_)?mask|mask(_rho)?|lsm",
    "label": r"(|.*[\W_])(id|code|no|nr|number|index|row|station|site|sensor|sample|subject|"
    r"stn|staid|wmo|well|plot|buoy|gauge|location|"
    r"year|yr|month|day|doy|hour|minute|date|time|datetime|timestamp)\.?|unnamed: \d+|#|",
}


def means(kind: str, name: Any) -> bool:
    return re.fullmatch(_PATTERNS[kind], str(name).strip(), re.IGNORECASE) is not None


def is_label(name: Any, values: Floats, may_count: bool) -> bool:
    """Whether a column of numbers counts or names the records, rather than measuring something."""
    if not (may_count or means("label", name)):
        return False
    known = values[~np.isnan(values)]
    whole = bool((known == known.round()).all())
    complete = len(known) == len(values)
    if not means("label", name):
        return whole and complete and len(known) > 3 and bool((np.diff(known) == 1).all())
    if means("time", name):
        return (whole or complete) and is_clock(name, known)
    # Rounded readings with gaps, of nitric oxide or a pollution index, are no labels.
    return whole and (complete or not re.search(r"(?i)(\b|_)(no|index|number)$", str(name)))


def is_clock(name: Any, values: Any) -> bool:
    """A "year" says when a record was taken. So does a "run time" if it rises, but else it is a
    measurement, as a reaction time is."""
    compound = re.search(r"(?i)[\W_](time|day|hour|minute)$", str(name).strip())
    return means("time", name) and not (compound and np.sum(np.diff(values) < 0) > len(values) / 10)
