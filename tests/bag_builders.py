"""Builders of small ROS bags of a red plate in front of a wall, written with rosbags alone.

The colour and depth cameras are ray-cast independently, so neither is derived from the other.
A message is a pair of its type name and its fields as nested dictionaries.
"""

import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation
from synthetic_frames import RED, make_wall

START_SECONDS = 1_700_000_000
COLOUR_CAMERA, COLOUR_SIZE = (150, 150, 81.2, 58.4), (160, 120)
DEPTH_CAMERA, DEPTH_SIZE = (95, 95, 77, 46), (152, 90)
OPTICAL_TO_BODY = Rotation.from_euler("xyz", (-90, 0, -90), degrees=True)
"""The rotation from an optical frame to its body frame (x forward, y left, z up)."""
ROTATION = Rotation.from_euler("xyz", (3, -2, 1), degrees=True)
TRANSLATION = np.array([0.06, -0.01, 0.004])
"""With `ROTATION`, maps the depth camera's optical frame to the colour camera's, in metres."""


def get_plate_centre(frame_index):
    return np.array([-0.1 + 0.02 * frame_index, 0.05, 1 + 0.01 * frame_index])


def cast_rays(rays, origin, frame_index):
    """Return the depth and plate mask for unit-depth `rays` (h, w, 3) in the colour frame."""
    centre = get_plate_centre(frame_index)
    plate_depth, wall_depth = ((z - origin[2]) / rays[..., 2] for z in (centre[2], 2.5))
    on_plate = (np.abs(origin + plate_depth[..., None] * rays - centre)[..., :2] < 0.15).all(axis=2)
    return np.where(on_plate, plate_depth, wall_depth), on_plate


def compute_pinhole_rays(intrinsics, size):
    (fx, fy, cx, cy), (rows, columns) = intrinsics, np.indices(size[::-1])
    return np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)])


def render_views(frame_index):
    """Return the RGB image, the aligned depth and the depth camera's depth, in millimetres."""
    colour_rays = compute_pinhole_rays(COLOUR_CAMERA, COLOUR_SIZE)
    depth_rays = compute_pinhole_rays(DEPTH_CAMERA, DEPTH_SIZE) @ ROTATION.as_matrix().T
    aligned, on_plate = cast_rays(colour_rays, np.zeros(3), frame_index)
    raw_depth, _ = cast_rays(depth_rays, TRANSLATION, frame_index)
    rgb = np.where(on_plate[..., None], np.uint8(RED), make_wall(shape=on_plate.shape))
    return rgb, *(np.rint(1000 * metres).astype(np.uint16) for metres in (aligned, raw_depth))


def make_header(time=0, frame_id=""):
    stamp = {"sec": int(time), "nanosec": round(time % 1 * 10**6) * 1000}
    return {"seq": 0, "stamp": stamp, "frame_id": frame_id}


def make_image(pixels, encoding, time=0, frame_id="", padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).copy().view(np.uint8), ((0, 0), (0, padding)))
    return "sensor_msgs/msg/Image", {
        "header": make_header(time, frame_id),
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": encoding,
        "is_bigendian": int(pixels.dtype.byteorder == ">"),
        "step": rows.shape[1],
        "data": rows.ravel(),
    }


def make_compressed_image(content, format, time=0, frame_id=""):
    data = np.frombuffer(bytes(content), np.uint8)
    fields = {"header": make_header(time, frame_id), "format": format, "data": data}
    return "sensor_msgs/msg/CompressedImage", fields


def make_camera_info(
    intrinsics, size, frame_id="", model="plumb_bob", distortion=(0,) * 5, projection=None
):
    (fx, fy, cx, cy), (px, py, pcx, pcy) = intrinsics, projection or intrinsics
    return "sensor_msgs/msg/CameraInfo", {
        "header": make_header(0, frame_id),
        "width": size[0],
        "height": size[1],
        "distortion_model": model,
        "d": np.array(distortion, float),
        "k": np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1.0]),
        "r": np.eye(3).ravel(),
        "p": np.array([px, 0, pcx, 0, 0, py, pcy, 0, 0, 0, 1.0, 0]),
        "binning_x": 0,
        "binning_y": 0,
        "roi": dict.fromkeys(("x_offset", "y_offset", "height", "width", "do_rectify"), 0),
    }


def make_transform(rotation, translation):
    fields = {"rotation": rotation.as_quat(), "translation": translation}
    vectors = {name: dict(zip("xyzw", values, strict=False)) for name, values in fields.items()}
    return "geometry_msgs/msg/Transform", vectors


def make_tf_message(*edges):
    """Each of `edges` is (parent, child, child-to-parent rotation, translation)."""
    return "tf2_msgs/msg/TFMessage", {
        "transforms": [
            {
                "header": make_header(0, parent),
                "child_frame_id": child,
                "transform": make_transform(*pose)[1],
            }
            for parent, child, *pose in edges
        ]
    }


def make_camera_messages(name="camera", frame_count=4, aligned=False, tf="/tf_static"):
    """Yield (topic, receive time, message) with the topic layout of RealSense's ROS driver."""
    colour_frame, depth_frame = f"{name}_color_optical", f"{name}_depth_optical"
    optical_pose = OPTICAL_TO_BODY, np.zeros(3)
    body_rotation = OPTICAL_TO_BODY * ROTATION * OPTICAL_TO_BODY.inv()
    body_edge = f"{name}_color", f"{name}_link", body_rotation, OPTICAL_TO_BODY.apply(TRANSLATION)
    colour_edge = f"{name}_color", colour_frame, *optical_pose
    yield tf, START_SECONDS, make_tf_message(body_edge, colour_edge)
    yield tf, START_SECONDS, make_tf_message((f"{name}_link", depth_frame, *optical_pose))
    for frame_index in range(frame_count):
        time = START_SECONDS + frame_index / 30
        rgb, depth, raw_depth = render_views(frame_index)
        streams = [
            ("color/image_raw", rgb, "rgb8", colour_frame, COLOUR_CAMERA, 0),
            ("depth/image_rect_raw", raw_depth, "16UC1", depth_frame, DEPTH_CAMERA, 0.004),
            ("aligned_depth_to_color/image_raw", depth, "16UC1", colour_frame, COLOUR_CAMERA, 0),
        ]
        for topic, pixels, encoding, frame_id, intrinsics, stamp_offset in streams[: 2 + aligned]:
            receive_time = time + (0.07 if pixels is rgb else 0.01)  # colour is two frames late
            image = make_image(pixels, encoding, time + stamp_offset, frame_id)
            yield f"/{name}/{topic}", receive_time, image
            info = make_camera_info(intrinsics, pixels.shape[1::-1], frame_id)
            yield f"/{name}/{topic.split('/')[0]}/camera_info", receive_time, info


@cache
def _load_typestore(is_ros1):
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        definition = "geometry_msgs/TransformStamped[] transforms"
        typestore.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
    return typestore


def build_message(message_type, fields, is_ros1=False):
    """Return the rosbags message object for the nested dictionaries `fields`."""

    def build_field(field_type, value):
        if isinstance(value, list):
            return [build_field(field_type[0][1], item) for item in value]
        return build_message(field_type, value, is_ros1) if isinstance(value, dict) else value

    typestore = _load_typestore(is_ros1)
    values = {
        name: build_field(field_type, fields[name.lower()])
        for name, (_, field_type) in typestore.fielddefs[message_type][1]
    }
    return typestore.types[message_type](**values)


def write_bag(name, messages, storage="MCAP", compression=None, trailer=b""):
    """Write a `.bag`, `.db3`, `.mcap` or ROS 2 directory, appending `trailer` to each Image."""
    path = Path(name)
    is_ros1, typestore = path.suffix == ".bag", _load_typestore(path.suffix == ".bag")
    if is_ros1:
        writer = rosbag1.Writer(path)
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin["SQLITE3" if path.suffix == ".db3" else storage]
        writer = rosbag2.Writer(path.with_suffix(""), version=8, storage_plugin=plugin)
        if compression:
            writer.set_compression(
                rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD
            )
    connections = {}
    with writer:
        for topic, time, (message_type, fields) in sorted(messages, key=lambda item: item[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=typestore)
            serialize = typestore.serialize_ros1 if is_ros1 else typestore.serialize_cdr
            data = bytes(serialize(build_message(message_type, fields, is_ros1), message_type))
            data += trailer if message_type.endswith("/Image") else b""
            writer.write(connections[topic], round(time * 10**6) * 1000, data)
    if path.suffix and not is_ros1:
        next(path.with_suffix("").glob(f"*{path.suffix}")).rename(path)
        shutil.rmtree(path.with_suffix(""))
    return path


def write_realsense_db3(name, encode_image, compress=bytes):
    """Write the SDK's `.db3`. `encode_image(pixels, time, frame_id)` returns (suffix, message)."""

    def make_string(text):
        return "std_msgs/msg/String", {"data": text}

    def join_values(values):
        return ",".join(f"{value:f}" for value in values)

    depth, colour = "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"
    messages = [("/device_0/sensor_0/option/Depth_Units/value", 0, make_string("0.000250"))]
    for stream, frame_id, (fx, fy, cx, cy), size, rotation, translation in (
        (depth, "Depth", DEPTH_CAMERA, DEPTH_SIZE, Rotation.identity(), np.zeros(3)),
        (colour, "Color", COLOUR_CAMERA, COLOUR_SIZE, ROTATION, TRANSLATION),
    ):
        info = f"width={size[0]};height={size[1]};fx={fx};ppx={cx};fy={fy};ppy={cy}"
        pose = f"rotation={join_values(rotation.as_matrix().T.flat)}"
        edge = "ref_0", frame_id, rotation.inv(), -rotation.inv().apply(translation)
        messages += [
            (f"{stream}/camera_info", 0, make_string(f"{info};model=None;coeffs=0,0,0,0,0")),
            (
                f"{stream}/tf/ref_0",
                0,
                make_string(f"{pose};translation={join_values(translation)}"),
            ),
            ("/tf_static", 0, make_tf_message(edge)),
        ]
    for index in range(4):
        (rgb, _, raw_depth), time = render_views(index), 0.001 + index / 30
        for stream, frame_id, pixels in ((depth, "Depth", 4 * raw_depth), (colour, "Color", rgb)):
            suffix, message = encode_image(pixels, time, frame_id)
            messages.append((f"{stream}/image/data{suffix}", time, message))
    with closing(sqlite3.connect(write_bag(name, messages))) as database, database:
        database.create_function("compress", 1, compress)
        database.executescript(
            "UPDATE messages SET data = compress(data); DROP TABLE message_definitions;"
            "DROP TABLE schema; DROP TABLE metadata;"
        )
    return name
