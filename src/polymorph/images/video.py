"""Reading and writing video, with one frame in memory at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from polymorph.errors import PolymorphError
from polymorph.images.sheets import enlarge

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
SMALLEST_SIDE = 256  # Players blur what they enlarge, and colour is stored at half size.
_CONTAINERS = "mov,matroska,avi"  # Others, such as playlists, can name further files or addresses.
_SMPTE_170M = 6  # The colours that FFmpeg converts to. Unless told, browsers guess others.


@dataclass(frozen=True)
class Frame:
    picture: Image.Image
    time: Fraction  # In seconds.


class Video:
    """A file's first video stream, and its sound."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        with self.opened() as container:
            if not container.streams.video:
                raise PolymorphError(f"{path} holds no video.")
            stream = container.streams.video[0]
            self.rate = stream.guessed_rate or stream.average_rate or Fraction(25)
            self.count, self.time_base = stream.frames or None, stream.time_base

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            with (
                self.path.open("rb") as file,
                av.open(
                    file, "r", container_options={"format_whitelist": _CONTAINERS}
                ) as container,
            ):
                yield container
        except av.FFmpegError as error:
            raise PolymorphError(
                f"{self.path} is damaged, or no video: {error.strerror}."
            ) from error

    def frames(self) -> Iterator[Frame]:
        """As a player shows them: upright, and with square pixels."""
        with self.opened() as container:
            stream, time = container.streams.video[0], None
            for frame in container.decode(stream):
                picture = frame.to_image()
                width = round(picture.width * (stream.sample_aspect_ratio or 1))
                picture = picture.resize((width, picture.height))
                own = None if frame.pts is None else frame.pts * stream.time_base
                if time is None or (own is not None and own > time):
                    time = own or Fraction(0)
                else:  # AVI knows only the order of decoding.
                    time += 1 / self.rate
                yield Frame(picture.rotate(frame.rotation, expand=True), time)


class _Sound:
    """Follows the frames into the new file. AAC is copied, and anything else becomes AAC."""

    def __init__(self, source: Any, target: Any) -> None:
        stream, self.target = source.streams.audio[0], target
        self.copied = stream.codec_context.name == "aac"
        if self.copied:
            self.stream = target.add_stream_from_template(stream)
        else:
            self.stream = target.add_stream("aac", rate=48_000, layout="stereo")
        self.packets = source.demux(stream)

    def until(self, time: Fraction | None) -> None:
        for packet in self.packets:
            later = time is not None and (packet.dts or 0) * packet.time_base > time
            if not self.copied:
                self.target.mux([p for frame in packet.decode() for p in self.stream.encode(frame)])
            elif packet.dts is not None:
                packet.stream = self.stream
                self.target.mux(packet)
            if later:
                return
        if time is None and not self.copied:
            self.target.mux(self.stream.encode())


def write(
    frames: Iterator[Frame], path: Path, rate: Fraction, note: str, like: Video | None = None
) -> int:
    """An MP4 that browsers play, with the clock and sound of `like`. Returns the frames' number."""
    with ExitStack() as stack:
        file = stack.enter_context(av.open(str(path), "w", "mp4", {"movflags": "+faststart"}))
        stream: Any = file.add_stream("libx264", rate, {"crf": "17", "preset": "fast"})
        tick = like.time_base if like else 1 / rate
        stream.codec_context.time_base, stream.codec_context.colorspace = tick, _SMPTE_170M
        source = stack.enter_context(like.opened()) if like else None
        sound = _Sound(source, file) if source and source.streams.audio else None
        count = 0
        for count, frame in enumerate(frames, start=1):
            picture = enlarge(frame.picture, SMALLEST_SIDE).convert("RGB")
            if count == 1:
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            encoded: Any = av.VideoFrame.from_image(picture)  # type: ignore[no-untyped-call]
            encoded.pts, encoded.time_base = round(frame.time / tick), tick
            file.mux(stream.encode(encoded))
            if sound:
                sound.until(frame.time)
        if not count:
            raise PolymorphError("There are no frames to write.")
        file.mux(stream.encode())
        if sound:
            sound.until(None)
    with path.open("ab") as end:  # A `free` box, which players skip.
        end.write((8 + len(note.encode())).to_bytes(4) + b"free" + note.encode())
    return count
