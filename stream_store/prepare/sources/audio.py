"""Decodes sound files to mono samples, at the sampling rate that a model needs."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import require_pipeline
from stream_store.prepare.sources.items import MediaFile, UnreadableFile

MAX_SECONDS = 120  # The longest clips in the usual datasets last about 35 seconds.
MAX_RATE = 768_000
# The last few formats cannot be decoded. They are listed so that they are not silently ignored.
AUDIO_NAME = re.compile(r"(?i)\.(wave?|flac|mp3|ogg|oga|opus|aiff?|au|m4a|aac|wma)$")
UNKNOWN_FRAMES = 2**63 - 1  # libsndfile reports this if the header gives no length.
MAX_MISSING_FRAMES = 2304  # The length of an MP3 file may be overstated by two of its blocks.
RESAMPLING = "the mean of the channels, resampled by scipy's resample_poly"


class UnreadableAudio(UnreadableFile):
    """A clip that cannot be read or decoded, and the reason."""

    noun = "clip"


class AudioFile(MediaFile):
    """A clip, which is decoded by the worker that resamples it."""

    __slots__ = ()
    error = UnreadableAudio

    def check(self) -> None:
        self.samples()

    def seconds(self) -> float:
        """Returns the clip's length, from its header if that has it."""
        with self._open_sound() as sound:
            frames = len(self.samples()) if sound.frames == UNKNOWN_FRAMES else sound.frames
            return float(frames / sound.samplerate)

    def samples(self, rate: int | None = None) -> NDArray[np.float32]:
        """Returns mono samples from -1 to 1, resampled to `rate` Hz if that is given."""
        with self._open_sound() as sound:
            file_rate, frames = sound.samplerate, sound.frames
            limit = MAX_SECONDS * file_rate
            if frames == UNKNOWN_FRAMES:
                sound.seekable = lambda: False  # soundfile would fail as it seeks to the end.
            if frames == UNKNOWN_FRAMES or frames <= limit:
                mono = sound.read(min(frames, limit + 1), "float32", always_2d=True).mean(1)
        if limit < frames < UNKNOWN_FRAMES or len(mono) > limit:
            reason = f"it is longer than the limit of {MAX_SECONDS} s, so cut it into clips"
            raise UnreadableAudio(self.name, reason)
        if frames != UNKNOWN_FRAMES and len(mono) < frames - MAX_MISSING_FRAMES:
            raise UnreadableAudio(self.name, "it is cut short")
        if not len(mono) or not np.isfinite(mono).all():
            raise UnreadableAudio(self.name, "a sample is NaN" if len(mono) else "it is empty")
        if rate in (None, file_rate):
            return mono
        from scipy.signal import resample_poly

        rate = rate or file_rate
        divisor = math.gcd(rate, file_rate)
        return resample_poly(mono, rate // divisor, file_rate // divisor).astype(np.float32)

    @contextmanager
    def _open_sound(self) -> Iterator[Any]:
        require_pipeline("soundfile", "scipy")
        import soundfile

        content = self.read()
        if _is_cut_short(content):
            raise UnreadableAudio(self.name, "it is cut short")
        try:
            with soundfile.SoundFile(io.BytesIO(content)) as sound:
                if sound.samplerate > MAX_RATE:
                    raise UnreadableAudio(self.name, f"its rate is over {MAX_RATE:,} Hz")
                yield sound
        except soundfile.LibsndfileError as error:
            detail = error.error_string.strip(".")
            reason = f"it is no whole WAV, FLAC, MP3, Ogg or AIFF file ({detail})"
            raise UnreadableAudio(self.name, reason) from None


def _is_cut_short(content: bytes) -> bool:
    """Checks the containers of which libsndfile decodes a part without an error."""
    if content.startswith((b"RIFF", b"FORM")):
        declared = int.from_bytes(content[4:8], "little" if content.startswith(b"RIFF") else "big")
        # A program that writes to a pipe declares a huge size, and some are wrong by a few bytes.
        return len(content) + 64 < declared < 0x7F000000
    if content.startswith(b"OggS"):  # The last page must be whole, and be marked as the last.
        page = content[content.rfind(b"OggS") :]
        if len(page) < 27:
            return True
        header_size = 27 + page[26]
        return not page[5] & 4 or len(page) < header_size + sum(page[27:header_size])
    return False
