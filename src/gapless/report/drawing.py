"""Small pictures, ready for the page. Users' text goes into captions, never into a picture."""

import base64
import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

INK, FILL, BAND, EMPTY, FAINT = "#1f2933", "#d9480f", "#ffc9a8", "#ffffff", "#c9d3dd"

_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#7b8794",
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "date.converter": "concise",
    "legend.frameon": False,
    "text.usetex": False,
    "agg.path.chunksize": 2000,
}


@dataclass
class Picture:
    caption: str
    source: str = ""  # a data URL
    size: tuple[int, int] = (0, 0)


@contextlib.contextmanager
def drawn(
    into: list[Picture], caption: str, width: float = 4.2, height: float = 3.0
) -> Iterator[Any]:
    """Axes to draw on. A picture is about as wide as a phone, so that its text stays legible."""
    with mpl.rc_context(_STYLE):
        figure = Figure((width, height), 170, layout="constrained")
        yield figure.subplots()
        figure.savefig(data := io.BytesIO(), format="png", dpi=170, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
    into.append(Picture(caption, source, (round(170 * width), round(170 * height))))
