"""Domain-incremental streams."""

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import Indices
from stream_store.streams.parts import Part, Selection
from stream_store.streams.scenarios.groups import Groups


class Domains(Groups):
    """Each task has some of a set's hidden domains."""

    key_name = "domain"
    key_plural = "domains"

    def row_keys(self, whole: Part, rows: Selection) -> Indices:
        domains = rows.column("domain")
        if domains is None:
            raise StreamStoreError(
                f"{whole.title} has no domains to group by. Use group_by: class."
            )
        return domains
