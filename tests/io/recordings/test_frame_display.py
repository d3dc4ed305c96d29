"""Frames are read as a player displays them: colour, geometry, deinterlacing and trimming."""

import struct
from pathlib import Path

import av
import numpy as np
import pytest
import video_builders as videos
from PIL import Image
from synthetic_frames import RED, make_depth_frame, make_frame, make_wall

from depthsal import read_recording
from depthsal.io.scene_reader import read_scene

FRAMES = [make_frame((10 + 2 * n, 30, RED)) for n in range(24)]
TEST_COLOUR = (197, 45, 42)
BT_709, BT_2020, BT_601 = (0.2126, 0.0722), (0.2627, 0.0593), (0.299, 0.114)
TO_BT_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
"""The matrix from linear BT.709 to BT.2020, from ITU-R BT.2087."""


def read_images(path, **options):
    return [scene.rgb for _, scene in read_recording(path, **options)]


def make_uniform_yuv_frame(signal, weights, size, bits=8):
    """Return a frame of the colour `signal`, R'G'B' in [0, 1], with the luma `weights`."""
    (red, green, blue), (kr, kb) = signal, weights
    y = kr * red + (1 - kr - kb) * green + kb * blue
    plane_values = 16 + 219 * y, 128 + 112 * (blue - y) / (1 - kb), 128 + 112 * (red - y) / (1 - kr)
    yuv_frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, value in zip(yuv_frame.planes, plane_values, strict=True):
        values = np.frombuffer(plane, "u1" if bits == 8 else "<u2")
        plane.update(np.full_like(values, round(value * 2 ** (bits - 8))))
    return yuv_frame


def encode_hdr(srgb, transfer):
    """Encode `srgb` with the ITU-R BT.2100 `transfer` function, with white at 203 cd/m²."""
    nits = 203 * (TO_BT_2020 @ ((np.divide(srgb, 255) + 0.055) / 1.055) ** 2.4)
    if transfer == "smpte2084":
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene_light = nits / 1000 * (nits @ (0.2627, 0.678, 0.0593) / 1000) ** (-0.2 / 1.2)
    log_segment = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), log_segment)


def read_codec_parameters(path):
    with av.open(path) as container:
        stream = container.streams.video[0]
        names = ("width", "height", "pix_fmt", "color_primaries", "color_trc", "colorspace")
        parameters = {name: getattr(stream.codec_context, name) for name in names}
        return parameters | {"aspect": stream.sample_aspect_ratio or 1}


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_converted_to_srgb_and_tagged_in_output(run_track, transfer):
    coded = make_uniform_yuv_frame(encode_hdr(TEST_COLOUR, transfer), BT_2020, (64, 48), bits=10)
    tags = {"color_primaries": "bt2020", "color_trc": transfer, "colorspace": "bt2020nc"}
    videos.write_video("hdr.mkv", [coded], "ffv1", "yuv420p10le", encoder_options=tags)
    assert read_images("hdr.mkv")[0][24, 32] == pytest.approx(TEST_COLOUR, abs=3)
    assert run_track("hdr.mkv --output blur -o out.mp4")[0] == 0
    written = read_codec_parameters("out.mp4")
    assert (written["color_primaries"], written["color_trc"]) == (1, 13)  # sRGB, in H.273
    assert videos.read_video("out.mp4")[0][0][24, 32] == pytest.approx(TEST_COLOUR, abs=5)


@pytest.mark.parametrize(("size", "weights"), [((1280, 720), BT_709), ((720, 576), BT_601)])
def test_untagged_video_uses_player_default_matrix(size, weights):
    videos.write_video(
        "a.mkv",
        [make_uniform_yuv_frame(np.divide(TEST_COLOUR, 255), weights, size)],
        "ffv1",
        "yuv420p",
    )
    assert read_images("a.mkv")[0][9, 9] == pytest.approx(TEST_COLOUR, abs=3)


@pytest.mark.parametrize(("rotation", "shape"), [(None, (96, 256)), ((90,), (256, 96))])
def test_outputs_have_square_pixels(run_track, track_objects, rotation, shape):
    videos.write_video(
        "a.mp4",
        FRAMES[:2],
        "libx264",
        "yuv420p",
        rotation=rotation,
        encoder_options={"aspect": "2"},
    )
    assert run_track("a.mp4 -o out.mp4")[0] == run_track("a.mp4 -o out")[0] == 0
    written = read_codec_parameters("out.mp4")
    assert (written["height"], written["width"], written["aspect"]) == (*shape, 1)
    with Image.open("out/000000.png") as image:
        assert image.size == shape[::-1]
    box = (30, 188, 54, 236) if rotation else (20, 30, 68, 54)
    assert track_objects("a.mp4")[0]["box"] == pytest.approx(box, abs=4)


def insert_clean_aperture(path, width, height):
    """Insert a centred `clap` box into the sample description of the QuickTime file `path`."""
    content = bytearray(Path(path).read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, 0, 1, 0, 1)
    offset = content.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"png "):
        offset = content.index(name, offset)
        size = int.from_bytes(content[offset - 4 : offset])
        content[offset - 4 : offset] = (size + len(box)).to_bytes(4)
    Path(path).write_bytes(content[: offset - 4 + size] + box + content[offset - 4 + size :])


def test_clean_aperture_crops_colour_and_depth(track_objects):
    insert_clean_aperture(videos.write_video("a.mov", FRAMES[:1], "png", "rgb24"), 112, 64)
    np.testing.assert_array_equal(read_images("a.mov")[0], FRAMES[0][16:80, 8:120])
    assert track_objects("a.mov --point 12,24")[0]["box"] == pytest.approx((2, 14, 26, 38), abs=2)
    depth = make_depth_frame((10, 30, 1000))
    for stored in (depth, depth[16:80, 8:120]):
        videos.write_video("depth.mkv", [stored.copy()], "ffv1", "gray16le")
        ((_, scene),) = read_recording("a.mov", "depth.mkv")
        np.testing.assert_array_equal(scene.depth.values, depth[16:80, 8:120])


def test_interlaced_frames_deinterlaced():
    fields = [make_frame((8 * n, 30, RED), background=0 * make_wall()) for n in range(8)]
    interlaced = [top.copy() for top in fields[::2]]
    for combined, bottom in zip(interlaced, fields[1::2], strict=True):
        combined[1::2] = bottom[1::2]
    videos.write_video(
        "a.mp4", interlaced, "libx264", "yuv420p", encoder_options={"x264-params": "tff=1:qp=5"}
    )
    timed_scenes = list(read_recording("a.mp4"))
    assert [time for time, _ in timed_scenes] == [0, 0.04, 0.08, 0.12]

    def measure_combing(rgb):
        return np.abs(np.diff(rgb[34:50, :, 0].astype(int), axis=0)).mean()

    assert max(measure_combing(scene.rgb) for _, scene in timed_scenes) < 0.15 * measure_combing(
        interlaced[1]
    )


def find_left_edges(path):
    return [int(np.argmax(rgb[42, :, 0] > 150)) for rgb in read_images(path)]


@pytest.mark.parametrize(("name", "skip_count"), [("cut.mp4", 5), ("cut.ts", 2)])
def test_trimmed_video_starts_at_first_keyframe(run_track, name, skip_count):
    open_gop = {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
    videos.write_video("full.ts", FRAMES, "libx264", "yuv420p", encoder_options=open_gop)
    videos.remux_video("full.ts", name, skip_count)
    assert find_left_edges(name) == pytest.approx(range(26, 58, 2), abs=1)
    assert "Wrote 16 frames" in run_track(f"{name} -o out.mkv")[2]


def test_odd_size_video_written_as_yuv420(run_track):
    videos.write_video("odd.mkv", [rgb[:95, :127].copy() for rgb in FRAMES[:2]])
    assert run_track("odd.mkv --output overlay -o out.mp4")[0] == 0
    assert read_codec_parameters("out.mp4")["pix_fmt"] == "yuv420p"


def make_side_by_side(rgb, left):
    grey = (255 - make_depth_frame((left, 30, 1000)) // 16).astype(np.uint8)
    return np.hstack([rgb, np.dstack([grey] * 3)])


@pytest.mark.parametrize("black_frame_count", [1, 20])
def test_side_by_side_detected_after_black_frames(black_frame_count):
    combined = [make_side_by_side(FRAMES[n], 10 + 2 * n) for n in range(4)]
    videos.write_video("a.mkv", [0 * combined[0]] * black_frame_count + combined)
    scenes = [scene for _, scene in read_recording("a.mkv")]
    assert {scene.rgb.shape for scene in scenes} == {FRAMES[0].shape}
    assert scenes[-1].aligned and "side-by-side RGB and depth" in scenes[-1].notes[0]


def test_ambiguous_side_by_side_produces_note():
    noise = np.random.default_rng(0).integers(70, 150, (96, 128, 3), np.uint8)
    combined = np.hstack(
        [noise, np.dstack([np.linspace(130, 190, 96)[:, None].repeat(128, 1)] * 3)]
    )
    videos.write_video("a.mkv", [combined.astype(np.uint8)] * 2)
    for scene in (read_scene(combined.astype(np.uint8)), next(read_recording("a.mkv"))[1]):
        assert scene.rgb.shape[1] == 256 and "If one half is depth" in scene.notes[0]
