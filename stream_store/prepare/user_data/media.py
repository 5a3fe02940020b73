"""Images and clips, which lie in folders and listings in the same ways."""

import re
from typing import NamedTuple

from stream_store.prepare.sources.audio import AUDIO_NAME
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.images import IMAGE_NAME

MEDIA_NAME = re.compile(
    "|".join(n.pattern.removeprefix("(?i)") for n in (IMAGE_NAME, AUDIO_NAME)), re.I
)


class Medium(NamedTuple):
    """What a dataset's files are, and what a message calls one."""

    content: Content
    noun: str


IMAGES, CLIPS = Medium("images", "image"), Medium("audio", "clip")
