"""Audio files and model settings that the tests of audio encoders share."""

import io

import soundfile

RATE = 16_000
CONVOLUTIONS = {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}


def as_file(samples, rate=RATE, kind="WAV", subtype=None):
    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=kind)
    return content.getvalue()
