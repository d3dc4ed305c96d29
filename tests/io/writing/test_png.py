import io

import numpy as np
import pytest
from PIL import Image

from depthsal.io.writing.png import write_png


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("shape", [(1, 1), (700, 300), (3, 70_000), (70_000, 1)])
def test_write_png_round_trips_through_pillow(shape, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, *channels), np.uint8)
    stream = io.BytesIO()
    write_png(Image.fromarray(pixels), stream, dpi=(254, 127), icc_profile=b"IDAT")
    Image.open(stream).verify()
    saved = Image.open(stream)
    assert np.array_equal(np.asarray(saved), pixels)
    assert (saved.info["dpi"], saved.info["icc_profile"]) == ((254, 127), b"IDAT")
