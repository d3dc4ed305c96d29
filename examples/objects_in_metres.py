"""Segment four objects of the demo scene from box prompts, and show their distances and caption.

python examples/objects_in_metres.py objects.jpg
"""

import sys
from importlib.resources import files

from PIL import ImageDraw, ImageFont, ImageOps

import depthsal

SAMPLE_DIRECTORY = files("depthsal") / "sample"
INTRINSICS = depthsal.Intrinsics(994.978, 994.978, 311.193, 254.877)
BOXES = [(88, 72, 688, 456), (526, 30, 594, 100), (614, 176, 686, 278), (550, 178, 616, 252)]

image, depth = SAMPLE_DIRECTORY / "motorcycle.jpg", SAMPLE_DIRECTORY / "motorcycle_depth.png"
result = depthsal.predict(image, depth, depth_scale=1000, intrinsics=INTRINSICS, no_refine=True)
selection = result.select(box=BOXES)

overlay = selection.overlay()
figure = ImageOps.expand(overlay, (0, 0, 230, 0), "white")
draw, font = ImageDraw.Draw(figure), ImageFont.load_default(22)
for label, obj in enumerate(selection.objects, start=1):
    width, height, _ = obj.extent
    caption = f"{obj.distance:.2f} m away\n{width:.2f} m wide\n{height:.2f} m high"
    top = 120 * label - 90
    draw.text((overlay.width + 25, top), str(label), "black", font, stroke_width=0.7)
    draw.text((overlay.width + 60, top), caption, "black", font)
figure.save(sys.argv[1], quality=90)
