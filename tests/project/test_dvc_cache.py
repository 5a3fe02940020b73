"""Reading a deleted output from DVC's cache, as a Windows user without the right to make links."""

import json
from pathlib import Path

from stream_store.project.dvc_cache import cached_output


def refuse_link(path, target):
    raise OSError("A required privilege is not held by the client")  # Windows gives this error.


def test_cached_files_are_copied_if_they_cannot_be_linked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listing = [{"relpath": "train/x", "md5": "bb22"}, {"relpath": "lost", "md5": "cc33"}]
    cache = tmp_path / ".dvc/cache/files/md5"
    for name, content in {"aa/11.dir": json.dumps(listing), "bb/22": "features"}.items():
        (cache / name).parent.mkdir(parents=True)
        (cache / name).write_text(content)
    Path("dvc.lock").write_text("stages: {extract: {outs: [{path: set.zarr, md5: aa11.dir}]}}")
    Path(".dvc/config").write_text("[core]\nno_scm = true\nanalytics = false\n")
    monkeypatch.setattr(Path, "symlink_to", refuse_link)

    with cached_output(Path("set.zarr")) as folder:
        assert (folder / "train/x").read_text() == "features"
        assert not (folder / "lost").exists()
    assert not folder.exists()
    assert (cache / "bb/22").read_text() == "features"
