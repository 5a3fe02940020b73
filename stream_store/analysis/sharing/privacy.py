"""Removes local paths, credentials and pieces of the raw data from what is shared."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store.analysis.comparison import Comparison
from stream_store.experiments.results import methods_of

REMOVED = "removed"
# Only these facts about a source are kept. The others may name files, or quote the data.
_SOURCE_KEYS = (
    *("dataset", "credit", "layout", "origin", "subset", "revision", "copy", "generated"),
    *("unofficial", "sha256", "pixels_sha256", "rows_hash", "no_published_checksum"),
    *("rows", "limit", "code"),
)
_SECRET_NAME = re.compile(r"token$|secret|passw|credential|auth($|_|oriz)|(^|_|api)key$", re.I)
_ABSOLUTE_PATH_OR_URL = re.compile(r"(?<![\w.)\]])(~?/|\.\.?/|[A-Za-z]:[\\/]|\\\\)\w|://")


def public_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the part of a feature set's provenance that can be published."""
    source = provenance.get("source", {})
    public = {key: source[key] for key in _SOURCE_KEYS if key in source}
    if _ABSOLUTE_PATH_OR_URL.search(public.get("origin") or ""):
        public["origin"] = REMOVED
    if skipped := source.get("skipped"):  # Their number is a caveat of the set.
        public["skipped"] = [{"row": REMOVED, "reason": REMOVED}] * len(skipped)
    if "encoder" not in provenance:
        return {"source": public}
    return {"source": public, "encoder": public_model(provenance["encoder"])}


def public_model(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an encoder's description, without its folder or the options of a user's class."""
    public = {key: value for key, value in metadata.items() if key != "options"}
    if public.get("model") and not public.get("revision"):  # A model from the Hub has a revision.
        public["model"] = "a model in a local folder"
    return {
        key: REMOVED if isinstance(value, str) and _ABSOLUTE_PATH_OR_URL.search(value) else value
        for key, value in public.items()
    }


def public_comparison(comparison: Comparison) -> Comparison:
    """Returns a copy without the command line, the names of files, and private options.

    A text option is private if it has a slash, or if its name suggests a credential.
    """
    public = Comparison(copy.deepcopy(dict(comparison)))
    public.pop("command", None)
    public.pop("checks", None)
    for results in public["results"]:
        for run in results["runs"]:
            run.pop("mistakes", None)  # It names the files of single rows.
    new_titles: dict[str, str] = {}
    for entry in public["entries"]:
        results, removed = public["results"][entry["result"]], list[str]()
        choice = entry["choice"]
        holders: list[Any] = [entry, *methods_of(results), *results["runs"]]
        for holder in holders + ([choice, *choice["tried"]] if choice else []):
            for key in holder.keys() & {"options", "changed", "defaults", "chosen"}:
                holder[key] = _without_private(holder[key], False, removed)
        title = new_titles.get(entry["method"], entry["method"])
        for text in sorted(filter(None, removed), key=len, reverse=True):
            title = title.replace(text, REMOVED)
        new_titles[entry["method"]] = title
    if len(set(new_titles.values())) < len(new_titles):
        raise StreamStoreError(
            "two methods differ only in a path or a credential, which is not shared. Give each a "
            "title, as in --learner 'Title=name(...)', and run `compare` again."
        )
    for entry in public["entries"]:
        entry["method"] = new_titles[entry["method"]]
    if shown := public["table"].get("methods"):
        public["table"]["methods"] = [new_titles.get(title, title) for title in shown]
    return public


def _without_private(value: Any, is_secret: bool, removed: list[str]) -> Any:
    """Replaces the private texts in nested options, and appends each of them to `removed`."""
    if isinstance(value, dict):
        return {
            key: _without_private(item, is_secret or bool(_SECRET_NAME.search(key)), removed)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_without_private(item, is_secret, removed) for item in value]
    if isinstance(value, str) and (is_secret or "/" in value or "\\" in value):
        removed += [value, repr(value)[1:-1]]  # A title shows a text within a list as its `repr`.
        return REMOVED
    return value
