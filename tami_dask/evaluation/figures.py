"""Drawing with matplotlib, which is imported only here and only when it is needed."""

import io
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from tami_dask.data.bags import Array
from tami_dask.evaluation.pages import escaped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Format = Literal["png", "svg", "pdf"]

INK, GREY, PALE, BLUE, RED = "#1f2933", "#66727f", "#e4e8ec", "#0072b2", "#d55e00"

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",  # The viewer's fonts cover more scripts than matplotlib's.
    "svg.hashsalt": "tami-dask",  # Ids are random without one.
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # They are equally wide.
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
}
_WITHOUT_DATE: dict[Format, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None},
}


def render(draw: Callable[["Figure"], None], file_format: Format, *, crop: bool = False) -> bytes:
    """The same drawing gives the same bytes, whatever the user's matplotlibrc says."""
    from matplotlib import style
    from matplotlib.figure import Figure

    file = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        if file_format == "svg":  # Its text is only measured here, not drawn.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = Figure()
        draw(figure)
        figure.savefig(
            file,
            format=file_format,
            metadata=_WITHOUT_DATE[file_format],
            bbox_inches="tight" if crop else None,
        )
    return file.getvalue()


def drawable(text: str, file_format: Format) -> str:
    """While drawing: ``text`` with escapes for the characters that would come out as boxes."""
    if file_format == "svg":
        return text
    from matplotlib.font_manager import FontProperties, findfont, get_font

    known = get_font(findfont(FontProperties())).get_charmap()
    return "".join(letter if ord(letter) in known else escaped(letter) for letter in text)


def heat_map(shares: Array) -> bytes:
    """A PNG with a pixel per value, from white at 0 to `BLUE` at 1."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.image import imsave

    file, shades = io.BytesIO(), LinearSegmentedColormap.from_list("", ["white", BLUE], N=32)
    imsave(file, shares, vmin=0, vmax=1, cmap=shades, format="png", origin="upper")
    return file.getvalue()
