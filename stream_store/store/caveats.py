"""Reads a feature set's provenance for what a reader of results should know."""

from stream_store.store.reader import FeatureSet


def caveats(features: FeatureSet) -> list[str]:
    """What sets these features apart from the published ones."""
    source, encoder = features.provenance["source"], features.provenance.get("encoder", {})
    rows = len(features.train) + len(features.test)
    flags = {
        "generated": source.get("generated"),
        "unofficial": source.get("unofficial"),
        "sample": source.get("limit") and rows < sum(source["rows"].values()),
        "rows skipped": source.get("skipped"),
        "substitute model": encoder.get("substitute"),
    }
    return [caveat for caveat, applies in flags.items() if applies]


def is_users_own(features: FeatureSet) -> bool:
    """False for a built-in dataset, and for files in the layout of one."""
    source = features.provenance["source"]
    return "rows_hash" in source or not {"credit", "layout"} & source.keys()
