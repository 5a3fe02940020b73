"""Whole builds on CUDA: the choice of precision, full GPUs, and waits for the device."""

import threading

import numpy as np
import pytest
import torch
from helpers import cosines
from PIL import Image
from random_models import save_gpt2, save_vit
from transformers import ViTModel

from stream_store import StreamStoreError
from stream_store.prepare.encoders.models import backends
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.engines.local import LocalEngine

TINY_VIT = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "image_size": 32}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For each encoder, the arguments of `Store.build` that name a tiny model and 256 rows."""
    folder, generator = tmp_path_factory.mktemp("cases"), np.random.default_rng(0)
    for number in range(256):
        (path := folder / f"photos/{number % 2}/{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    rows = (f"{'word ' * (row % 9)}{row},{'ab'[row % 2]}\n" for row in range(256))
    (folder / "t.csv").write_text("text,label\n" + "".join(rows))
    vit = save_vit(folder / "vit", num_hidden_layers=2, **TINY_VIT)
    gpt2 = save_gpt2(folder / "gpt2", n_embd=24, n_layer=2, n_head=2)
    return {
        "vit": {"data": folder / "photos", "encoder": "vit", "model": vit, "holdout": 0},
        "gpt2": {"data": folder / "t.csv", "encoder": "gpt2", "model": gpt2, "holdout": 0},
        "hf": {"data": folder / "t.csv", "encoder": f"hf:{gpt2}", "holdout": 0},
    }


@pytest.fixture
def groups_of_one_shard(monkeypatch):
    monkeypatch.setattr("stream_store.prepare.encoders.models.batching.GPU_GROUP_ROWS", 32)


def features(feature_set):
    return feature_set.train.arrays()[0]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["vit", "gpt2", "hf"])
def test_auto_is_float16_where_that_agrees_with_float32(store, cases, caplog, kind):
    on_gpu = store.build("gpu", **cases[kind], device="cuda:0")
    assert "encoding on cuda:0, in float16." in caplog.text
    assert on_gpu.provenance["encoder"]["precision"] == "float16"
    on_cpu = store.build("cpu", **cases[kind], device="cpu")
    assert on_cpu.provenance["encoder"]["precision"] == "float32"
    assert cosines(features(on_gpu), features(on_cpu)).min() > 0.9999


@pytest.mark.gpu
def test_auto_is_float32_for_a_model_that_overflows_in_float16(store, cases, tmp_path, warned):
    folder = save_vit(tmp_path / "vit", num_hidden_layers=1, **TINY_VIT)
    model = ViTModel.from_pretrained(folder, add_pooling_layer=False)
    model.embeddings.cls_token.data[..., 0] = 1e6
    model.save_pretrained(folder)
    built = store.build("set", **cases["vit"] | {"model": folder}, device="cuda")
    assert "float16-unusable" in warned
    assert built.provenance["encoder"]["precision"] == "float32"


@pytest.mark.usefixtures("groups_of_one_shard")
@pytest.mark.parametrize("full", [0, 1])
def test_a_full_gpu_is_left_out(store, cases, simulated_cuda, caplog, warned, full):
    simulated_cuda.gpu_count = 2
    simulated_cuda.set_free_memory(full, 0)
    assert len(store.build("set", **cases["vit"]).train) == 256
    assert warned.count("device-full") == 1
    assert f"encoding on cuda:{1 - full}, in float16" in caplog.text


def test_it_is_an_error_if_every_gpu_is_full(store, cases, simulated_cuda):
    simulated_cuda.set_free_memory(0, 0)
    with pytest.raises(StreamStoreError, match="cuda:0 has too little free memory"):
        store.build("set", **cases["vit"])


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.usefixtures("groups_of_one_shard")
def test_two_gpus_work_at_the_same_time(store, cases, simulated_cuda, monkeypatch):
    """The first GPU to get a group cannot finish it until the second has one too."""
    expected = store.build("one", **cases["vit"])
    simulated_cuda.gpu_count = 2
    both, started, submit = threading.Barrier(2, timeout=60), set(), BatchedEncoder.submit

    def waiting_for_the_other(encoder, *arguments):
        in_self_check = threading.current_thread() is threading.main_thread()
        if not in_self_check and encoder not in started:
            started.add(encoder)
            both.wait()
        return submit(encoder, *arguments)

    monkeypatch.setattr(BatchedEncoder, "submit", waiting_for_the_other)
    found = store.build("two", **cases["vit"])
    assert {str(encoder.compute.device) for encoder in started} == {"cuda:0", "cuda:1"}
    np.testing.assert_allclose(features(found), features(expected), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "gpt2"])
@pytest.mark.parametrize("layers", [None, range(2)])
@pytest.mark.parametrize(("group_rows", "waits"), [(32, 8), (4096, 1)])
def test_the_host_waits_for_the_gpu_once_for_each_group_of_shards(
    store, cases, simulated_cuda, monkeypatch, kind, layers, group_rows, waits
):
    monkeypatch.setattr("stream_store.prepare.encoders.models.batching.GPU_GROUP_ROWS", group_rows)
    run, batches = LocalEngine.run, []

    def with_small_batches(engine, *arguments):
        ((_, encoder),) = engine._encoders
        encoder._budget, forward = 4, encoder._forward
        encoder._forward = lambda *tensors: batches.append(1) or forward(*tensors)
        simulated_cuda.waits.clear()
        return run(engine, *arguments)

    monkeypatch.setattr(LocalEngine, "run", with_small_batches)
    built = store.build("set", **cases[kind], encoder_options={"layers": layers})
    assert len(list(built.path.glob("train/x/c.*"))) == 8
    assert len(batches) >= 64
    assert [wait.operation for wait in simulated_cuda.waits] == ["synchronize"] * waits


def test_tf32_is_off_while_a_model_runs_and_is_restored():
    torch.set_float32_matmul_precision("high")
    try:
        with backends.inference(Compute.choose("cpu", None), varied_shapes=False):
            assert torch.get_float32_matmul_precision() == "highest"
            assert not torch.backends.cuda.matmul.allow_tf32
            assert not torch.backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "high"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.gpu
@pytest.mark.parametrize("varied_shapes", [False, True])
def test_cudnn_attention_is_off_for_varied_shapes_alone(varied_shapes):
    with backends.inference(Compute.choose("cuda", None), varied_shapes):
        assert torch.backends.cuda.cudnn_sdp_enabled() != varied_shapes
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_cudnn_9_is_understood_when_it_runs_out_of_memory():
    failure = RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")
    assert backends.is_out_of_memory(failure)
    assert not backends.is_out_of_memory(RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM"))


@pytest.mark.usefixtures("no_reuse_between_sets")
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize("kind", ["vit", "gpt2"])
def test_onednn_gives_the_features_of_blas(store, cases, monkeypatch, kind):
    from stream_store.prepare.encoders.models import onednn

    calls, linear, built = [], onednn._linear, {}
    monkeypatch.setattr(onednn, "_linear", lambda *given: calls.append(1) or linear(*given))
    for library in ("blas", "onednn"):
        monkeypatch.setenv("STREAM_STORE_MATMUL", library)
        built[library] = store.build(library, **cases[kind], device="cpu")
        assert bool(calls) == (library == "onednn")
    assert built["onednn"].provenance["encoder"]["matmul"] == "onednn"
    np.testing.assert_allclose(features(built["onednn"]), features(built["blas"]), atol=1e-5)
