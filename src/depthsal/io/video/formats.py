"""The output video formats, by file suffix. This table does not need PyAV."""

from typing import NamedTuple


class EncoderConfig(NamedTuple):
    """An FFmpeg video encoder and its settings."""

    codec: str
    pixel_format: str
    options: dict[str, str]


class VideoFormat(NamedTuple):
    """The encoders used for one container format."""

    opaque_encoder: EncoderConfig
    alpha_encoder: EncoderConfig | None
    copied_audio_codecs: tuple[str, ...] | None
    """The audio codecs that players expect in the container; None for all that it supports."""
    audio_encoder: str
    is_lossless: bool = False


_H264 = EncoderConfig("libx264", "yuv420p", {"crf": "17", "preset": "veryfast"})
_VP9_OPTIONS = {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_PRORES_OPTIONS = {"profile": "4444", "global_quality": "472"}  # quantiser 4 × FF_QP2LAMBDA (118)
_MP4_AUDIO_CODECS = ("aac", "ac3", "alac", "eac3", "mp3")

VIDEO_FORMATS = {
    ".mp4": VideoFormat(_H264, None, _MP4_AUDIO_CODECS, "aac"),
    ".mov": VideoFormat(
        _H264,
        EncoderConfig("prores_ks", "yuva444p10le", _PRORES_OPTIONS),
        (*_MP4_AUDIO_CODECS, "pcm_s16be", "pcm_s16le", "pcm_s24be", "pcm_s24le"),
        "aac",
    ),
    ".webm": VideoFormat(
        EncoderConfig("libvpx-vp9", "yuv420p", _VP9_OPTIONS),
        EncoderConfig("libvpx-vp9", "yuva420p", _VP9_OPTIONS),
        ("opus", "vorbis"),
        "libopus",
    ),
    ".mkv": VideoFormat(
        EncoderConfig("ffv1", "bgr0", {"level": "3"}),
        EncoderConfig("ffv1", "bgra", {"level": "3"}),
        None,
        "aac",
        is_lossless=True,
    ),
}
