"""Finds the caveats in a feature set's provenance that a reader of results should know."""

from stream_store._util.messages import Notice
from stream_store.store.reader import FeatureSet


def caveat_notices(features: FeatureSet) -> list[Notice]:
    """Returns a notice for each way in which the features differ from the published ones."""
    source, encoder = features.provenance["source"], features.provenance.get("encoder", {})
    rows = len(features.train) + len(features.test)
    notices = []
    if source.get("generated"):
        notices.append(Notice("generated", "The rows are generated, not collected."))
    if source.get("unofficial"):
        summary = "The source files were accepted without the official checksums."
        notices.append(Notice("unofficial", summary))
    if source.get("limit") and rows < sum(source["rows"].values()):
        notices.append(Notice("sample", "The rows are a sample of the dataset."))
    if source.get("skipped"):
        advice = "`stream-store show` lists them."
        notices.append(Notice("rows skipped", "Some rows could not be read.", advice))
    if encoder.get("substitute"):
        summary = f"The model, {encoder.get('model')}, is not the encoder's default."
        notices.append(Notice("substitute model", summary))
    return notices


def caveats(features: FeatureSet) -> list[str]:
    """Returns the codes of a set's caveats, such as "sample". Results store these codes."""
    return [notice.code for notice in caveat_notices(features)]


def is_user_dataset(features: FeatureSet) -> bool:
    """Returns False for a built-in dataset or files in the layout of one, and otherwise True."""
    source = features.provenance["source"]
    return "rows_hash" in source or not {"credit", "layout"} & source.keys()
