from fractions import Fraction

import av
import numpy as np
import pytest
import video_builders as videos
from synthetic_frames import RED, make_frame

from depthsal import DepthsalError
from depthsal.io.video.reader import VideoReader
from depthsal.io.video.writer import write_video

TIMES = [0, 40, 70, 200, 240, 290]
FRAMES = [make_frame((10 * n, 30, RED)) for n in range(len(TIMES))]
UNIFORM_RGB = np.full((48, 64, 3), (200, 60, 40), np.uint8)


def transcode_video(source, target):
    video = VideoReader(source)
    frames = (
        (decoded.to_image(), decoded.time - video.times[0]) for decoded in video.read_frames()
    )
    write_video(target, frames, video.fps, video, "note")
    return target


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_reader_applies_display_rotation(tmp_path, degrees, mirrored):
    path = videos.write_video(
        tmp_path / "a.mov", FRAMES[:1], "png", "rgb24", rotation=(degrees, mirrored)
    )
    (decoded,) = VideoReader(path).read_frames()
    expected = np.rot90(FRAMES[0], degrees // 90)
    np.testing.assert_array_equal(decoded.to_image(), expected[:, ::-1] if mirrored else expected)


@pytest.mark.parametrize(
    ("pixel_format", "dtype"), [("gray16le", "u2"), ("gray12le", "u2"), ("gray", "u1")]
)
def test_reader_preserves_greyscale_depth_values(tmp_path, pixel_format, dtype):
    values = np.arange(48 * 64).reshape(48, 64).astype(dtype)
    (decoded,) = VideoReader(
        videos.write_video(tmp_path / "d.mkv", [values], "ffv1", pixel_format)
    ).read_frames()
    np.testing.assert_array_equal(decoded.to_depth(), values, strict=True)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm", ".mkv"])
@pytest.mark.parametrize(("name", "audio_codec"), [("a.mp4", "aac"), ("a.mkv", "pcm_s16le")])
def test_writer_copies_times_and_audio_but_not_location(tmp_path, suffix, name, audio_codec):
    source = videos.write_video(tmp_path / name, FRAMES, "libx264", "yuv420p", TIMES, audio_codec)
    target = transcode_video(source, tmp_path / f"b{suffix}")
    times = videos.read_video(target)[1]
    assert np.diff(times).tolist() == np.diff(TIMES).tolist() and times[0] < 25
    assert videos.measure_tone(target) == pytest.approx((0.33, 440), rel=0.15)
    assert b"48.8577" not in target.read_bytes() and VideoReader(target).frame_count == len(TIMES)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".webm", ".mkv"])
@pytest.mark.parametrize(
    "pixels", [UNIFORM_RGB, UNIFORM_RGB[:47, :63], UNIFORM_RGB[..., 0]], ids=lambda p: p.shape
)
def test_writer_preserves_colour_and_size(tmp_path, suffix, pixels):
    path = tmp_path / f"a{suffix}"
    write_video(path, [(pixels, Fraction(n, 30)) for n in range(3)], Fraction(30), None, "")
    frames = [decoded.to_image() for decoded in VideoReader(path).read_frames()]
    height, width = pixels.shape[:2]
    padded = (48, 64) if suffix in (".mp4", ".mov") else (height, width)  # H.264 needs even sizes
    assert np.shape(frames) == (3, *padded, 3)
    frames = np.array(frames)[:, :height, :width]
    assert np.abs(frames - np.atleast_3d(pixels).astype(int)).max() <= 3


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "faststart.mp4", "a.avi"])
def test_reader_rejects_truncated_file_on_open(tmp_path, name):
    options = {"movflags": "+faststart"} if name == "faststart.mp4" else {}
    path = videos.write_video(tmp_path / name, FRAMES * 3, "mjpeg", "yuvj420p", **options)
    assert VideoReader(path).frame_count == 18
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DepthsalError, match=f"{name}: .*truncated"):
        VideoReader(path)


def test_reader_rejects_avi_truncated_between_frames(tmp_path):
    path = videos.write_video(tmp_path / "a.avi", FRAMES * 3, "mjpeg", "yuvj420p")
    with av.open(str(path)) as container:
        last_packet = list(container.demux())[11]
    path.write_bytes(path.read_bytes()[: last_packet.pos + last_packet.size])
    with pytest.raises(DepthsalError, match="truncated after"):
        VideoReader(path)


def test_reader_accepts_avi_with_unknown_frame_count(tmp_path):
    path = videos.write_video(tmp_path / "a.avi", FRAMES * 3, "mjpeg", "yuvj420p")
    content = bytearray(path.read_bytes())
    count_offset = content.index(b"strh") + 40
    content[count_offset : count_offset + 4] = (2**30).to_bytes(4, "little")
    path.write_bytes(content)
    assert VideoReader(path).frame_count == 18


@pytest.mark.parametrize(("codec", "pixel_format"), [("ffv1", "bgr0"), ("libx264", "yuv420p")])
def test_reader_raises_on_corrupt_frame(tmp_path, codec, pixel_format):
    path = videos.write_video(tmp_path / "a.avi", FRAMES, codec, pixel_format)
    with av.open(str(path)) as container:
        packet = next(container.demux())
    content = bytearray(path.read_bytes())
    start = packet.pos + packet.size * 2 // 3
    content[start : start + 200] = bytes(200)
    path.write_bytes(content)
    with pytest.raises(DepthsalError, match=r"a\.avi: frame 0.* is corrupt"):
        list(VideoReader(path).read_frames())


def test_file_name_is_not_parsed_as_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = videos.write_video(tmp_path / "take:1 %d.mkv", FRAMES).relative_to(tmp_path)
    assert VideoReader(transcode_video(path, path.with_name("take:2.mkv"))).frame_count == len(
        FRAMES
    )
