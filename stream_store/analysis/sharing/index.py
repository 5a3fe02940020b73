"""`share.json`, which lists a shared folder's lock files, because a server may not list folders."""

from typing import Annotated, Self

from pydantic import BaseModel, Field

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json
from stream_store._util.validation import checked
from stream_store.store.layout import NAME
from stream_store.store.remote import Location, refusal_hint

FORMAT = 1
FILE = "share.json"
PAPER_FOLDER = "paper"
# The pattern keeps a path inside the shared folder.
_LockPath = Annotated[str, Field(pattern=rf"^(streams|dummies)/{NAME}/seed-\d+\.json$")]


class ShareIndex(BaseModel):
    """The content of `share.json`.

    Attributes:
        format: The version of the folder's layout.
        versions: The versions of stream-store and numpy that wrote the folder.
        streams: For each stream's title, the path of each seed's lock file.
        dummy: The lock files of the streams on which detectors are tuned, if any were given.
    """

    format: int
    versions: dict[str, str]
    streams: dict[str, Annotated[list[_LockPath], Field(min_length=1)]]
    dummy: list[_LockPath]

    @classmethod
    def read(cls, root: Location) -> Self:
        """Reads and validates the index of a shared folder."""
        path = root / FILE
        if not path.is_file():
            raise StreamStoreError(
                f"{root} has no {FILE}, so it is not a shared comparison. `stream-store share` "
                f"makes one from a folder that `compare --output` wrote.{refusal_hint(root)}"
            )
        try:
            content = parse_json(path.read_bytes())
        except ValueError as error:
            raise StreamStoreError(f"{path} is not JSON: {error}.") from None
        match content:
            case {"format": int(version)} if version > FORMAT:
                raise StreamStoreError(
                    f"{path} has format {version}, and this release reads up to {FORMAT}. "
                    "Upgrade stream-store."
                )
        return checked(content, cls, f"{path} is damaged")
