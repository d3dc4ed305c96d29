"""A board in front of a slanted wall, rendered for a depth camera and a colour camera."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from depthsal import Intrinsics

DEPTH_SHAPE = (120, 160)
DEPTH_CAMERA = Intrinsics(110, 110, 80.5, 58)
COLOUR_SHAPE = (240, 320)
COLOUR_CAMERA = Intrinsics(300, 300, 157, 121)
EXTRINSICS = np.eye(4)
"""The transform from the depth camera's frame to the colour camera's, in metres."""
EXTRINSICS[:3, :3] = Rotation.from_euler("xyz", (2, -3, 1), degrees=True).as_matrix()
EXTRINSICS[:3, 3] = 0.08, 0.005, -0.004
BOARD_CENTRE = (0.05, -0.02, 0.8)
"""The board's centre in the colour camera's frame, in metres."""
BOARD_SIZE = (0.3, 0.2, 0)
"""The board's extent along x, y and z, in metres."""


def compute_rays(camera, shape):
    """Return each pixel's viewing ray with z = 1, as (h, w, 3), undistorted by OpenCV."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    pixels = np.moveaxis(np.indices(shape, float)[::-1], 0, 2).reshape(-1, 1, 2)
    undistort = cv2.fisheye.undistortPoints if camera.model == "fisheye" else cv2.undistortPoints
    rays = undistort(pixels, matrix, np.array(camera.distortion or [0.0] * 4))
    return np.dstack([rays.reshape(*shape, 2), np.ones(shape)])


def render_depth_metres(camera, shape, pose=None):
    """Render z-depth for `camera`, whose `pose` maps its frame to the colour camera's."""
    pose = np.eye(4) if pose is None else pose
    rays, origin = compute_rays(camera, shape) @ pose[:3, :3].T, pose[:3, 3]
    wall = (2 - origin @ (0.3, 0.5, 1)) / (rays @ (0.3, 0.5, 1))
    board = (BOARD_CENTRE[2] - origin[2]) / rays[..., 2]
    offsets = np.abs(origin + board[..., None] * rays - BOARD_CENTRE)
    return np.where((offsets[..., :2] < np.divide(BOARD_SIZE[:2], 2)).all(axis=2), board, wall)


def render_rgb():
    """Render the colour camera's image, with a red board and a blue wall."""
    board_mask = render_depth_metres(COLOUR_CAMERA, COLOUR_SHAPE) < 1
    return np.where(board_mask[..., None], (220, 30, 30), (60, 110, 190)).astype(np.uint8)


def render_depth_mm():
    """Render the depth camera's unregistered uint16 depth in millimetres."""
    metres = render_depth_metres(DEPTH_CAMERA, DEPTH_SHAPE, EXTRINSICS)
    return np.rint(1000 * metres).astype(np.uint16)
