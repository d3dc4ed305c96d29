"""Convert each tracked object to an Open3D point cloud and box, and save each frame's points.

python examples/to_open3d.py run.mcap clouds/
"""

import sys
from pathlib import Path

import numpy as np
import open3d as o3d

import depthsal


def to_geometries(result):
    """Map the id of each object that has depth to its point cloud and oriented box, in metres."""
    geometries = {}
    if not any(obj.turned_box for obj in result.objects):  # as in a frame without depth
        return geometries
    for obj, (points, colours) in zip(result.objects, result.clouds(), strict=True):
        if box := obj.turned_box:
            cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points.astype(float)))
            cloud.colors = o3d.utility.Vector3dVector(colours / 255)
            rotation = np.transpose(box.axes)  # Open3D has the axes as columns
            geometries[obj.id] = (
                cloud,
                o3d.geometry.OrientedBoundingBox(box.centre, rotation, box.size),
            )
    return geometries


if __name__ == "__main__":
    tracker, output_directory = depthsal.Tracker(), Path(sys.argv[2])
    output_directory.mkdir(exist_ok=True)
    for index, (_, scene) in enumerate(depthsal.read_recording(sys.argv[1])):
        result = tracker(scene, all_objects=True, no_refine=True)
        for track_id, (cloud, box) in to_geometries(result).items():
            o3d.io.write_point_cloud(output_directory / f"{index:06d}-{track_id}.ply", cloud)
            print(f"frame {index}: object {track_id} has a box of {1000 * box.volume():.2f} litres")
