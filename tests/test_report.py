"""The HTML report, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapless
from tests.command import succeeds
from tests.synthetic import cube, factor_data, scattered

pytestmark = pytest.mark.usefixtures("in_a_new_folder", "brief_fit")

NAMES = ["<script>document.title='run'</script>", "=1+1", r"$\oops{$", "x" * 90]
# It loads the page into frames as wide as a phone and a desktop, and notes what it finds there.
PROBE = """<iframe src="report.html" width="375"></iframe>
<iframe src="report.html" width="1280"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([...Array(2).keys()].map(k => {
  const page = frames[k].document, root = page.documentElement;
  return {overflow: root.scrollWidth - root.clientWidth, scripts: page.scripts.length,
          widths: [...page.images].map(image => image.naturalWidth && image.width),
          names: [...page.querySelectorAll("td:first-child")].map(cell => cell.textContent)};
}))</script>"""


def table(rng):
    return pd.DataFrame(scattered(rng, factor_data(rng, 80, 4), 0.2), columns=NAMES)


def test_in_a_browser(rng, tmp_path):
    if not (
        browser := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        pytest.skip("there is no Chromium on the PATH")
    table(rng).set_index(pd.date_range("2020", periods=80, name="day")).to_csv("in.csv")
    succeeds("fill in.csv -o out.csv --report report.html")
    Path("probe.html").write_text(PROBE)
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "allow-file-access-from-files",
        "dump-dom",
    ]
    flags += [f"user-data-dir={tmp_path / 'profile'}"] + ["no-sandbox"] * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

    for seen in json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1])):
        assert (seen["overflow"], seen["scripts"], seen["names"]) == (0, 0, NAMES)
        assert len(seen["widths"]) == 8
        assert min(seen["widths"]) > 300


@pytest.mark.parametrize(
    ("make", "options", "present", "absent"),
    [
        (
            lambda rng: cube(rng, (8, 10, 12))[0],
            {},
            ["sst (degC), 2020-01-0", "tapered by distance", "stages: across variables"],
            [],
        ),
        (lambda rng: cube(rng, (1, 9, 9))[0].sst[0], {}, ["Standard error"], ["along time"]),
        (table, {"method": "regem"}, ["Schneider", "&lt;script&gt;"], ["<script", "calibrated"]),
        (
            lambda rng: [1.0, 2, np.nan, 4],
            {"max_gap": 2},
            ["too few to validate", "2 steps"],
            ["How far"],
        ),
        (lambda rng: np.eye(3), {}, ["no gap to fill"], ["Before and after"]),
    ],
    ids=["cube", "image", "table", "handful", "whole"],
)
def test_the_page_says_what_was_done(rng, make, options, present, absent):
    result = gapless.fill(make(rng), **options)
    result.report("report.html")
    page = Path("report.html").read_text("utf_8")
    assert [text for text in present + absent if text in page] == present
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert f"<b>{result.summary.filled:,}</b> gaps filled" in page
