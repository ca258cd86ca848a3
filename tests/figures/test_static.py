from io import BytesIO

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from mlemap.figures import INK, LIKELIHOOD, POSTERIOR, PRIOR, ROSE, figure


def draw_figure():
    with figure("A  line\n  in $w$.", alt="A rising line.") as axes:
        axes.plot([0, 1], color=PRIOR)


def test_figure_displays_small_transparent_png_then_caption(displayed_outputs):
    initial_settings = dict(matplotlib.rcParams)
    draw_figure()
    image, caption = displayed_outputs
    assert image["text/plain"] == "A rising line."
    assert caption == {"text/markdown": "**Figure.** A line in $w$."}
    assert len(image["image/png"]) < 20_000
    assert Image.open(BytesIO(image["image/png"])).convert("RGBA").getpixel((0, 0))[3] == 0
    assert dict(matplotlib.rcParams) == initial_settings


def test_figure_output_is_deterministic(displayed_outputs):
    draw_figure()
    draw_figure()
    assert displayed_outputs[0] == displayed_outputs[2]


def test_alt_text_is_required():
    with pytest.raises(ValueError, match="alt text"), figure("A caption.", alt=" "):
        pass


def compute_luminance(colour):
    rgb = np.array(to_rgb(colour))
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("background", ["#ffffff", "#121212"])
@pytest.mark.parametrize("colour", [LIKELIHOOD, PRIOR, POSTERIOR, ROSE, INK])
def test_colours_meet_wcag_contrast_for_graphics(colour, background):
    darker, lighter = sorted([compute_luminance(colour), compute_luminance(background)])
    assert (lighter + 0.05) / (darker + 0.05) >= 3
