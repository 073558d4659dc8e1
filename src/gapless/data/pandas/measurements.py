"""Which columns of numbers measure something, and which count, name, place or flag the rows."""

import numpy as np

from gapless.data import names, numbers
from gapless.data.pandas import time as times
from gapless.data.pandas.columns import Columns, Label
from gapless.data.pandas.time import Time
from gapless.numerics.arrays import Bools

# With fewer rows, values prove little about a column, and only its name counts.
_ENOUGH_ROWS = 10
# A quality flag has at most so many values, unless it is the share of good samples.
_MOST_FLAGS = 64
_SUMMARIES = (
    r"(?i)^((grand |sub)?totals?|sum(me)?|mean|average|avg|median|min(imum)?|max(imum)?|"
    r"std?\.? ?(dev(iation)?)?\.?|count|mittel(wert)?|gesamt):?$"
)


def find(columns: Columns, time: Time | None) -> list[int]:
    parts = list(time.parts) if time else []
    first_part = min((label.place for label in parts), default=0)
    others = {names.words(str(name)) for name in columns.names}
    return [
        j
        for j in np.flatnonzero(columns.is_numeric).tolist()
        if (label := columns.at(j)) not in parts
        and not (columns.looks_coded[j] and not _is_padded(label))
        and not _is_named_as_label(label, others, time)
        and not _has_a_labels_values(label, time, j < first_part)
    ]


def _is_padded(label: Label) -> bool:
    """Leading zeros mark a code, except in a direction such as 045."""
    return bool({"wd", "wdir", "dir", "direction", "dd"} & {*names.words(str(label.name)).split()})


def _is_named_as_label(label: Label, others: set[str], time: Time | None) -> bool:
    name, words = label.name, names.words(str(label.name))
    if names.means("longitude", name) or names.means("latitude", name):
        # Without a time the rows are places, and complete coordinates help to fill them.
        return bool(time) or not label.is_complete
    first, _, rest = words.partition(" ")
    if names.means("flag", name) or (first in ("q", "f", "quality") and rest in others):
        is_share = not len(label.known) or (label.known.min() >= 0 and label.known.max() <= 1)
        if is_share or (label.is_whole and len(np.unique(label.known)) <= _MOST_FLAGS):
            return True
    if not len(label.known):
        return names.means("remark", name)
    if names.means("time", name):
        return (label.is_whole or label.is_complete) and times.says_when(label)
    if not label.is_whole:
        return False
    # Rounded readings with gaps, of nitric oxide or a pollution index, are no identifiers.
    is_doubtful = words.split()[-1:] in (["no"], ["index"], ["number"]) and not label.is_complete
    return names.means("subject", name) or (names.means("identifier", name) and not is_doubtful)


def _has_a_labels_values(label: Label, time: Time | None, precedes_time: bool) -> bool:
    values, known = label.numbers, label.known
    assert values is not None
    if label.place == 0 and names.means("remark", label.name) and label.is_whole:
        return True  # The index that pandas writes without a name.
    if not label.is_complete:  # Only 1 and blank: an event that was noted when it happened.
        return len(values) >= _ENOUGH_ROWS and bool(len(known)) and bool((known == 1).all())
    if len(values) < (4 if label.place == 0 else _ENOUGH_ROWS):
        return False
    apart = np.diff(values)
    if label.is_whole and np.mean(apart == 1) > 0.9:  # A counter, which a logger may restart.
        return True
    if precedes_time and not apart.any():  # A station's number.
        return True
    return (
        time is not None and bool((apart > 0).all() or (apart < 0).all()) and _restates(label, time)
    )


def _restates(label: Label, time: Time) -> bool:
    """Whether it is the time once more: as a decimal year, say, or as the end of each period."""
    if times.restatements(time, [label]):
        return True
    if time.values.dtype.kind != "M" or len(time.known) < len(label.known):
        return False
    return bool(
        abs(label.known - (time.values.year + time.values.day_of_year / 366).to_numpy()).max() < 0.1
    )


def summary_rows(columns: Columns) -> Bools:
    """Rows such as "Total". Many of them are a long table's own records of such statistics."""
    found = np.zeros(len(columns.frame), bool)
    for label in columns.labels[: columns.frame.index.nlevels + 1]:
        if label.values.dtype.kind in "OTU":
            coded = label.text.fill_null("").dictionary_encode()
            found |= numbers.matches(coded.dictionary, _SUMMARIES)[coded.indices.to_numpy()]
    is_last = found[found.argmax() :].all() and not found.all()
    return found if is_last or found.mean() < 0.1 else np.zeros_like(found)
