import json

import pytest
from helpers import blobs, command, command_error, command_json

from stream_store import StreamStoreError, cite, compare, evaluate


@pytest.fixture
def store(store):
    store.build("small", dataset="digits", encoder="pixels", limit=60)
    return store


def test_a_result_names_its_data_methods_and_protocol(store):
    stream = store.stream("small", class_order=1993, increments=5)
    options = {"learner_options": {"head": "ncm"}, "detector_options": {"threshold": 3}}
    found = cite(store, evaluate(stream, "routed", "z", **options))
    assert found["datasets"] == [
        "digits: Alpaydin and Kaynak (1998), Optical Recognition of Handwritten Digits."
    ]
    routed, ncm, z = found["methods"]
    assert routed == "routed: stream-store's own."
    assert ncm.startswith("ncm: Mensink et al.")
    assert "Stream: A Generalized Continual Learning Benchmark" in z
    assert [line.split(":")[0] for line in found["protocols"]] == ["Class order 1993"]


def test_the_command_reads_a_comparison_a_run_and_a_stream(store, tmp_path):
    root = ("--root", store.root)
    compare(store.stream("small", tasks=2), ["ncm", "slda"], seeds=[0]).save(tmp_path / "paper")
    methods = command_json("cite", tmp_path / "paper", *root)["methods"]
    assert [line.split(":")[0] for line in methods] == ["ncm", "slda"]
    assert command_json("cite", tmp_path, *root)["methods"] == methods
    run = command_json("run", "small", "--tasks", 1, "--learner", "slda", *root)
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert "Hayes and Kanan" in command("cite", tmp_path / "run.json", *root).stdout
    (folder,) = store.root.glob("runs/small/slda-*")
    assert "Hayes and Kanan" in command("cite", folder, *root).stdout
    command("run", "small", "--tasks", 1, "--learner", "ncm", *root)
    methods = command_json("cite", folder.parent, *root)["methods"]
    assert [line.split(":")[0] for line in methods] == ["ncm", "slda"]
    command("emit", "small", "--output", tmp_path / "lock.json", *root)
    for stream in ("small", tmp_path / "lock.json"):
        assert "Alpaydin" in command("cite", stream, *root).stdout
    (tmp_path / "other.json").write_text('{"a": 1}')
    assert "is not what `run` or `compare` gives" in command_error("cite", tmp_path / "other.json")


def test_a_result_file_runs_no_code_and_is_not_cited_from_other_features(
    store, tmp_path, monkeypatch
):
    result = evaluate(store.stream("small", tasks=1), "ncm")
    result["learner"]["name"] = "planted:Learner"
    (tmp_path / "planted.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.chdir(tmp_path)
    assert cite(store, result)["methods"] == ["planted:Learner: your own; cite what it builds on."]
    store.add("small", blobs(20))
    with pytest.raises(StreamStoreError, match="built again"):
        cite(store, result)
    assert "no reference is recorded" in cite(store, store.stream("small"))["datasets"][0]
