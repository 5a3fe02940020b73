"""The `scan` stage, which runs every time. tests/e2e/test_pipeline.py runs it under DVC."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from helpers import REPOSITORY, edit_params, warns
from ruamel.yaml import YAML

from stream_store import StreamStoreError, stages
from stream_store.prepare import download
from stream_store.project.plan import read_plan

ROOT = Path("data")
TABLE, RECEIPT = Path("texts/all/rows.csv"), ROOT / "raw/mine.json"


@pytest.fixture(autouse=True)
def scanned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPOSITORY / "dvc.yaml", tmp_path)
    Path("params.yaml").write_text("{}")
    TABLE.parent.mkdir(parents=True)
    TABLE.write_text("text,label\nyes,a\n")
    recipes, datasets = {"own": {"features": "mine-gpt2"}}, {"mine": {"path": "texts/all"}}
    edit_params(tmp_path, streams=["own"], recipes=recipes, datasets=datasets)
    stages.plan(ROOT)
    stages.scan(ROOT, "mine")
    write_lock()


def write_lock(**other_stages):
    """Records the plan and the receipt, as DVC does after a run."""
    recorded = {}
    for group, key in (("scan", "mine"), ("extract", "mine-gpt2")):
        tracked = {f"plan.{group}.{key}": read_plan()[group][key]}
        recorded[f"{group}@{key}"] = {"params": {"pipeline/plan.yaml": tracked}}
    md5 = hashlib.md5(RECEIPT.read_bytes()).hexdigest()
    recorded["scan@mine"]["outs"] = [{"path": RECEIPT.as_posix(), "md5": md5}]
    YAML(typ="safe").dump({"stages": recorded | other_stages}, Path("dvc.lock"))


def test_files_are_read_again_only_after_an_edit(monkeypatch):
    before, status = RECEIPT.read_text(), TABLE.stat()
    with monkeypatch.context() as patch:
        patch.setattr(download, "sha256_of", None)  # Reading a file would fail.
        stages.scan(ROOT, "mine")
    assert RECEIPT.read_text() == before

    TABLE.write_text("text,label\nyes,b\n")
    os.utime(TABLE, ns=(status.st_atime_ns, status.st_mtime_ns))
    stages.scan(ROOT, "mine")
    assert RECEIPT.read_text() != before


@pytest.mark.parametrize("removed", ["texts", "texts/all", "texts/all/rows.csv"])
def test_absent_files_keep_their_checksum_but_allow_no_extraction(removed):
    before, planned = RECEIPT.read_text(), read_plan()["each"]
    Path(removed).rename("elsewhere")
    stages.plan(ROOT)
    with warns("files-absent", "no files are at texts/all"):
        stages.scan(ROOT, "mine")
    assert (RECEIPT.read_text(), read_plan()["each"]) == (before, planned)
    with pytest.raises(StreamStoreError, match=r"datasets\.mine\.path: .*needed to extract"):
        stages.extract(ROOT, "mine-gpt2")

    edit_params(Path(), encoders={"gpt2": {"pooling": "last"}})
    with pytest.raises(StreamStoreError, match=r"datasets\.mine\.path: .*mine-gpt2 is new or has"):
        stages.plan(ROOT)


def test_a_checksum_from_another_commit_is_not_kept():
    shutil.rmtree("texts")
    RECEIPT.write_text('{"sha256": "older"}')
    with pytest.raises(StreamStoreError, match="get the features with `dvc pull`"):
        stages.scan(ROOT, "mine")


def test_a_project_whose_scan_depends_on_the_path_is_told_what_to_do(warned):
    Path("texts").rename("moved")
    stages.plan(ROOT)
    assert warned == []
    shutil.copy(REPOSITORY / "tests/release/format1/project/dvc.yaml", "dvc.yaml")
    edit_params(Path(), datasets={"mine": {"path": "moved/all"}})
    with warns("scan-needs-path", "depends on texts/all"):
        stages.plan(ROOT)
    assert read_plan()["each"]["scan"] == {"mine": "moved/all"}
    assert not Path("texts").exists()


def test_files_that_another_stage_writes_are_pointed_out(warned):
    stages.scan(ROOT, "mine")
    assert warned == []
    write_lock(clean={"outs": [{"path": "texts"}]})
    with warns("scan-may-run-first", r"add `deps: \[texts\]`"):
        stages.scan(ROOT, "mine")
