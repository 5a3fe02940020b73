"""Domain-incremental streams."""

from collections.abc import Mapping
from typing import Any, ClassVar

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.groups import Groups


class Domains(Groups):
    """Each task has some of a set's hidden domains."""

    keys_are: ClassVar[str] = "domains"

    @classmethod
    def asked_for_by(cls, options: Mapping[str, Any]) -> str | None:
        return "group_by" if options.get("group_by") == "domain" else None

    def keys(self, whole: Part, rows: Selection) -> Indices:
        domains = rows.column("domain")
        if domains is None:
            raise StreamStoreError(
                f"{whole.title} has no domains to group by. Use group_by: class."
            )
        return domains
