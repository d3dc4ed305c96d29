"""Predict through the Python API and encode one output in memory. `growth.py` measures this."""

import sys

from depthsal import Predictor
from depthsal.options import Settings
from depthsal.outputs import OutputType, encode_output

if __name__ == "__main__":
    model, image_path, depth_path, intrinsics, output_type = sys.argv[1:]
    result = Predictor(model)(image_path, depth_path, depth_scale=1000, intrinsics=intrinsics)
    encode_output(result, OutputType(output_type), Settings(), "0" * 24)
