"""The mark of tests that need a GPU."""

import pytest

from gapless.data import devices
from gapless.errors import InputError


def _why_not():
    try:
        devices.chosen("cuda")
    except InputError as error:
        return str(error)
    return ""


needs_gpu = pytest.mark.skipif(bool(reason := _why_not()), reason=reason)
