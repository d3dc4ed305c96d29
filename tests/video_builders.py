"""Builders and readers of small video files that use PyAV alone."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)


def write_video(
    path,
    frames,
    codec="ffv1",
    pixel_format="bgr0",
    times=None,
    audio_codec=None,
    rotation=None,
    encoder_options=None,
    **container_options,
):
    """Write `frames`, arrays or `av.VideoFrame`s, at `times` in milliseconds, and return `path`.

    With `audio_codec`, a 440 Hz tone as long as the video is added.
    """
    times = times or range(0, 40 * len(frames), 40)
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        container.metadata["location"] = "+48.8577+002.2950/"
        stream = container.add_stream(codec, 25, {"level": "3"} if codec == "ffv1" else {})
        stream.codec_context.options |= encoder_options or {}
        frames = [to_frame(values, pixel_format) for values in frames]
        stream.codec_context.height, stream.codec_context.width = frames[0].height, frames[0].width
        stream.codec_context.pix_fmt = pixel_format
        stream.time_base = stream.codec_context.time_base = MILLISECOND
        if rotation:
            stream.set_display_rotation(*rotation)
        audio_stream = audio_codec and container.add_stream(audio_codec, 44_100, layout="mono")
        for frame, time in zip(frames, times, strict=True):
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            seconds = np.arange(int(44.1 * (times[-1] - times[0] + 40))) / 44_100
            wave = np.sin(2 * np.pi * 440 * seconds)[None].astype(np.float32) / 2
            tone = av.AudioFrame.from_ndarray(wave, "flt", "mono")
            tone.sample_rate, tone.pts = 44_100, round(44.1 * times[0])
            container.mux([*audio_stream.encode(tone), *audio_stream.encode(None)])
    return path


def to_frame(values, grey_format="gray"):
    if isinstance(values, av.VideoFrame):
        return values
    pixel_format = {(): grey_format, (3,): "rgb24", (4,): "rgba"}[values.shape[2:]]
    return av.VideoFrame.from_ndarray(values, pixel_format)


def write_tracks(path, tracks, attachments=(), tags=()):
    """Write a Matroska file. `tracks` maps each title to (codec, pixel format, frames)."""
    with av.open(
        f"file:{path}", "w", container_options={"allow_raw_vfw": "1", "write_crc32": "0"}
    ) as container:
        container.metadata.update(tags)
        streams = []
        for title, (codec, pixel_format, frames) in tracks.items():
            streams.append(stream := container.add_stream(codec, 25))
            context, stream.metadata["title"] = stream.codec_context, title
            context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pixel_format
        for name, content in dict(attachments).items():
            container.add_attachment(name, "application/octet-stream", content)
        for stream, (_, pixel_format, frames) in zip(streams, tracks.values(), strict=True):
            for values in frames:
                container.mux(stream.encode(to_frame(values, pixel_format)))
            container.mux(stream.encode(None))
    return path


def remux_video(source, target, skip_count=0, last_duration=None):
    """Copy all but the first `skip_count` packets. `last_duration` is in seconds."""
    with av.open(str(source)) as input_container, av.open(str(target), "w") as output_container:
        stream = output_container.add_stream_from_template(input_container.streams.video[0])
        packets = [packet for packet in input_container.demux(video=0) if packet.size][skip_count:]
        if last_duration:
            packets[-1].duration = round(last_duration / packets[-1].time_base)
        for packet in packets:
            packet.stream = stream
            output_container.mux(packet)
    return target


def read_video(path, pixel_format="rgb24"):
    """Return the frames and their times in milliseconds."""
    with av.open(str(path)) as container:
        stream = decoder = container.streams.video[0]
        if stream.name == "vp9":  # FFmpeg's native decoder drops alpha
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
        times = [round(frame.pts * stream.time_base * 1000) for frame in frames]
        return [frame.to_ndarray(format=pixel_format) for frame in frames], times


def measure_tone(path):
    """Return the audio's duration in seconds and its dominant frequency in Hz."""
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    wave, sample_rate = (
        np.concatenate([frame.to_ndarray()[0] for frame in frames]),
        frames[0].sample_rate,
    )
    return len(wave) / sample_rate, np.abs(np.fft.rfft(wave)).argmax() * sample_rate / len(wave)
