"""What loading a model does and says, against a hub on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import transformers.utils.hub
from loopback import serving
from tiny_models import TEXT, TEXTS, encoded, saved, tokenizer
from xxhash import xxh3_128_hexdigest

from stream_store import StreamStoreError
from stream_store._util.errors import describe_error

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        file = self.server.folder / self.path.rpartition("/")[2]
        if "/gated/" in self.path:
            return self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        if "/resolve/" in self.path and file.is_file():
            content = file.read_bytes()
            return self.answer(200, content, {"ETag": xxh3_128_hexdigest(content)})
        return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def use_hub(monkeypatch, tmp_path):
    def use(server):
        # transformers keeps one client, which would go on using this address in later tests.
        if hasattr(transformers.utils.hub, "hf_api"):
            monkeypatch.setattr(transformers.utils.hub.hf_api(), "endpoint", server.url)
        server.folder = tmp_path / "model"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)

    return use


@pytest.mark.parametrize("kind", ["hf", "st"])
def test_old_weights_are_never_sent_for_conversion(use_hub, tmp_path, monkeypatch, kind):
    model = saved(tmp_path / "model", "BertModel", tokenizer(), **TEXT)
    expected = encoded(tmp_path / "model", TEXTS)
    (tmp_path / "model/model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "model/pytorch_model.bin")
    asked = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion", lambda *given, **_: asked.append(given)
    )
    with serving(Hub) as server:
        use_hub(server)
        np.testing.assert_allclose(encoded("owner/old", TEXTS, kind), expected, atol=1e-6)
    for thread in threading.enumerate():
        if "conversion" in thread.name:
            thread.join()
    assert asked == []
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


@pytest.mark.parametrize("kind", ["hf", "st", "timm"])
def test_a_gated_model_says_how_to_get_access(use_hub, kind):
    with serving(Hub) as server:
        use_hub(server)
        with pytest.raises(StreamStoreError, match=r"it is gated.*hf auth login") as refusal:
            encoded("owner/gated", TEXTS, kind)
    assert "connection" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["hf", "st", "timm"])
def test_a_model_that_is_missing_offline_says_how_to_bring_it(use_hub, monkeypatch, kind):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with serving(Hub) as server:
        use_hub(server)
        with pytest.raises(StreamStoreError, match=r"not in the Hugging Face cache.*HF_HOME"):
            encoded("owner/model", TEXTS, kind)


def test_a_bad_certificate_is_named(use_hub, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the library's own tries
    with serving(Hub, certificate=tmp_path / "host.pem") as server:
        use_hub(server)
        with pytest.raises(StreamStoreError, match=r"not trusted \(self.signed.*SSL_CERT_FILE"):
            encoded("owner/model", TEXTS)


def test_an_explanation_keeps_later_lines_and_the_cause_within_its_limit():
    error = ValueError("Config name is missing. (Request ID: 1-a)\n\nPick one of: ['cola', 'sst2']")
    assert describe_error(error) == "Config name is missing. Pick one of: ['cola', 'sst2']"
    assert describe_error(KeyError()) == "KeyError"
    wrapper = OSError("Check your connection. " * 500)
    wrapper.__cause__ = PermissionError("403 Forbidden")
    found = describe_error(wrapper)
    assert len(found) == 600
    assert found.endswith("... Cause: 403 Forbidden")
