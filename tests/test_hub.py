"""Downloads, by the hub's own client from a small hub on this machine."""

import functools
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import nnacl_py as nn

from .commands import nnacl, refusal  # noqa: F401
from .pretrained_folders import batch, change_json, disturb, write_folder
from .test_pretrained import files_of
from .test_pretrained_saving import write_modules

# ruff: noqa: F811

NAME, COMMIT = "some/model", "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        files, fault = files_of(self.server.folder), self.server.fault
        name = self.path.partition(f"/resolve/{COMMIT}/")[2]
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if fault == "RepoNotFound" or (name and fault == "GatedRepo"):
            status, headers, body = 401, {"X-Error-Code": fault}, b""
        elif name:
            body = files[name]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        elif "/tree/" in self.path:
            entries = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET" and not (fault == "broken" and name.endswith("safetensors")):
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    library = pytest.importorskip("huggingface_hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.fault = write_folder(tmp_path / "served", "bert"), None
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        download = functools.partial(
            library.snapshot_download, cache_dir=tmp_path / "cache", **options
        )
        monkeypatch.setattr(library, "snapshot_download", download)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's attempts
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "fault, message",
    [
        ("GatedRepo", "some/model is gated: accept its terms .* HF_TOKEN"),
        ("RepoNotFound", "there is no folder some/model, and no such model on the hub"),
        ("broken", "the download of some/model failed, .*: .*(closed|broken)"),
    ],
)
def test_a_download_that_fails_is_one_line_with_the_cause(fault, message, hub, nnacl):
    hub.fault = fault
    said = refusal(nnacl, f"export --model {NAME} model.onnx")
    assert (
        re.match(f"nnacl_py: error: {message}", said.splitlines()[-1]) and "Traceback" not in said
    )
    hub.fault = None
    assert nn.from_pretrained(NAME, "classify").metadata["classes"] == ["no", "yes", "maybe"]


def test_a_name_brings_the_modules_and_adapters_that_lie_beside_its_weights(hub, tmp_path):
    tuned = disturb(nn.lora.add(nn.from_pretrained(write_modules(hub.folder), "classify")))
    nn.lora.save(tuned, hub.folder)
    change_json(hub.folder / "adapter_config.json", base_model_name_or_path=NAME)
    model = nn.from_pretrained(NAME, "classify")
    np.testing.assert_allclose(model.predict(x := batch("bert")), tuned.predict(x), atol=1e-4)
    model.save_pretrained(tmp_path / "out")
    assert (tmp_path / "out/1_Pooling/config.json").exists()
    with pytest.raises(ValueError, match=r"holds adapters; load their base model \(some/model\)"):
        nn.from_pretrained("other/name", "classify")
