"""The demo scene: Middlebury 2014's motorcycle, whose depth was measured by structured light."""

from pathlib import Path

from depthsal.io.scene_reader import read_scene
from depthsal.scene import Intrinsics, Scene

DEMO_IMAGE = Path(__file__).parents[1] / "sample" / "motorcycle.jpg"
DEMO_DEPTH = DEMO_IMAGE.with_name("motorcycle_depth.png")
DEMO_CAMERA = Intrinsics(994.978, 994.978, 311.193, 254.877)


def read_demo_scene() -> Scene:
    """Read the 741×500 image with its depth in millimetres. Its intrinsics are `DEMO_CAMERA`."""
    # The polarity "dark" means that larger values are farther.
    return read_scene(DEMO_IMAGE, DEMO_DEPTH, near="dark", depth_scale=1000)
