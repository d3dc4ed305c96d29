"""Time the HHA encoding of a 640×480 depth map with holes."""

from statistics import median
from timeit import repeat

from depthsal.io.scene_reader import read_depth
from depthsal.ops.hha_encoding import encode_depth_as_hha
from depthsal.speed import load_demo_frame

if __name__ == "__main__":
    depth = read_depth(load_demo_frame()[1], depth_scale=1000)
    durations = repeat(lambda: encode_depth_as_hha(depth), number=1, repeat=15)
    print(f"HHA at 640×480: {median(durations):.3f} s")
