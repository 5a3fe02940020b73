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
        """Returns the clip's length, from its header."""
        with self._open_sound() as sound:
            return float(sound.frames / sound.samplerate)

    def samples(self, rate: int | None = None) -> NDArray[np.float32]:
        """Returns mono samples from -1 to 1, resampled to `rate` Hz if that is given."""
        with self._open_sound() as sound:
            file_rate = sound.samplerate
            mono = sound.read(dtype="float32", always_2d=True).mean(1)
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

        try:
            with soundfile.SoundFile(io.BytesIO(self.read())) as sound:
                if sound.samplerate > MAX_RATE:
                    raise UnreadableAudio(self.name, f"its rate is over {MAX_RATE:,} Hz")
                if sound.frames > MAX_SECONDS * sound.samplerate:
                    reason = f"it is longer than the limit of {MAX_SECONDS} s, so cut it into clips"
                    raise UnreadableAudio(self.name, reason)
                yield sound
        except soundfile.LibsndfileError as error:
            detail = error.error_string.strip(".")
            reason = f"it is no whole WAV, FLAC, MP3, Ogg or AIFF file ({detail})"
            raise UnreadableAudio(self.name, reason) from None
