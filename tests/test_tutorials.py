"""The tutorials' code runs, and its own assertions hold. As a script, it draws their pictures."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted((ROOT / "docs" / "tutorials").glob("[a-z]*.md"))


def figure_of(page):
    mpl.use("agg")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf_8"), re.S))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        exec(compile(code, page.name, "exec"), names := {})
    plt.close(names["figure"])
    return names["figure"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_it_runs_and_draws_its_picture(page):
    assert figure_of(page).axes[0].has_data()
    assert page.with_suffix(".png").exists()


if __name__ == "__main__":
    for page in PAGES:
        figure_of(page).savefig(page.with_suffix(".png"), dpi=80)
