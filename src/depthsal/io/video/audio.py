"""Copying of a source video's audio into an output video."""

from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from depthsal.io.video.formats import VideoFormat

_MAX_PRIMING_SECONDS = Fraction(1, 10)
"""Audio that precedes the first video frame by at most this long is encoder priming."""


class AudioCopier:
    """Remuxes the audio tracks whose codec `format` accepts, and transcodes the others.

    `start` is the time of the first video frame in `source`; output frame times count from it.
    """

    def __init__(
        self, source: InputContainer, output: OutputContainer, format: VideoFormat, start: Fraction
    ) -> None:
        self._output = output
        self._output_tracks: dict[int, av.AudioStream] = {}
        self._transcoded_indices: set[int] = set()
        self._written_until = Fraction(0)
        tracks = [track for track in source.streams.audio if track.codec_context]
        track_starts = ((t.start_time or 0) * (t.time_base or Fraction(0)) for t in tracks)
        lead_time = start - min(track_starts, default=start)
        self.lead_time = lead_time if lead_time > _MAX_PRIMING_SECONDS else Fraction(0)
        """The seconds of audio before the first video frame."""
        self._time_origin = start - self.lead_time
        copied_codecs = format.copied_audio_codecs or output.supported_codecs
        for track in tracks:
            if track.codec_context.codec.canonical_name in copied_codecs:
                self._output_tracks[track.index] = output.add_stream_from_template(track)
            else:
                layout = "mono" if track.codec_context.channels == 1 else "stereo"
                output_track = output.add_stream(format.audio_encoder, 48_000, layout=layout)
                assert isinstance(output_track, av.AudioStream)
                self._output_tracks[track.index] = output_track
                self._transcoded_indices.add(track.index)
        self._packets = source.demux(*tracks) if tracks else iter(())

    def write_until(self, time: Fraction | None) -> None:
        """Write the audio up to `time` in seconds, or all remaining audio if it is None."""
        if time is not None and time < self._written_until:
            return
        for packet in self._packets:
            offset = round(self._time_origin / packet.time_base)
            packet.pts = None if packet.pts is None else packet.pts - offset
            packet.dts = None if packet.dts is None else packet.dts - offset
            track = self._output_tracks[packet.stream_index]
            packet_time = None if packet.pts is None else packet.pts * packet.time_base
            if packet.stream_index in self._transcoded_indices:
                for frame in packet.decode():
                    assert isinstance(frame, av.AudioFrame)
                    self._output.mux(track.encode(frame))
            elif packet.size:
                packet.stream = track
                self._output.mux(packet)
            if time is not None and packet_time is not None and packet_time > time:
                self._written_until = packet_time
                return

    def flush(self) -> None:
        """Write the remaining audio and flush the encoders."""
        self.write_until(None)
        for index in self._transcoded_indices:
            self._output.mux(self._output_tracks[index].encode(None))
