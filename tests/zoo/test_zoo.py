import hashlib
import io
import os
import re
import socket
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import byoc
from byoc import zoo
from byoc.errors import DownloadError
from byoc.inputs import Pixels, output_labels, read_samples, top_classes
from byoc.tflite import serialize_model
from byoc.zoo.mobilenet import build_mobilenet_v2, seeded_checkpoint
from tests.support import Network, assert_same, random_inputs
from tests.support.litert import litert_outputs


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.content` as the archive of mobilenet-v1, to an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200 if server.content else 404)
            self.send_header("Content-Length", str(len(server.content)))
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *_):
            pass

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("net.tflite", serialize_model(Network("uint8").small_mobilenet(classes=3)))
        archive.writestr("labels.txt", "background\ncat\ndog\n")
        archive.writestr("__MACOSX/._labels.txt", "\0")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests = packed.getvalue(), 0
        entry = {
            "url": f"http://127.0.0.1:{server.server_port}/net.zip",
            "sha256": hashlib.sha256(server.content).hexdigest(),
        }
        monkeypatch.setattr(zoo, "manifest", lambda: {"mobilenet-v1": entry})
        monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_an_archive_is_downloaded_once_and_gets_its_labels(server, capsys):
    graph = byoc.load("mobilenet-v1")
    assert output_labels(graph)[0].names == ("background", "cat", "dog")
    inputs = random_inputs(graph)
    expected = byoc.interpret(Network("uint8").small_mobilenet(classes=3), *inputs)
    assert_same(litert_outputs(zoo.mobilenet_v1().read_bytes(), inputs)[0], expected[0])
    printed = capsys.readouterr()
    assert (server.requests, printed.out) == (1, "")
    assert "100%" in printed.err


@pytest.mark.parametrize(("content", "message"), [(b"<html>", "has the SHA-256"), (b"", "404")])
def test_a_bad_download_is_refused_and_not_kept(server, content, message):
    good, server.content = server.content, content
    with pytest.raises(DownloadError, match=f"mobilenet-v1: .*{message}"):
        zoo.mobilenet_v1()
    server.content = good
    assert zoo.mobilenet_v1().is_file()


def test_an_unreachable_hub_is_reported_without_retries(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        changed = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "BYOC_CACHE_DIR": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", "import byoc; byoc.load('mobilenet-v2')"]
        done = subprocess.run(command, env=os.environ | changed, capture_output=True, text=True)
    assert "DownloadError: mobilenet-v2: cannot download" in done.stderr
    assert "Connection refused" in done.stderr.splitlines()[-1]
    assert "Retrying" not in done.stderr


@pytest.mark.parametrize(("statuses", "works"), [([429], True), ([503, 503], True), ([404] * 9, False)])
def test_a_busy_hub_is_asked_again(tmp_path, statuses, works):
    statuses, content = list(statuses), b"weights"

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop(0) if statuses and "/resolve/" in self.path else 200)
            for header in {"X-Repo-Commit": "c" * 40, "ETag": '"e"', "Content-Length": len(content)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        changed = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        fetch = f"from_hub('a/b', 'main', 'file', '{hashlib.sha256(content).hexdigest()}')"
        command = [sys.executable, "-c", f"from byoc.zoo.download import from_hub; {fetch}"]
        done = subprocess.run(command, env=os.environ | changed, capture_output=True, text=True)
        hub.shutdown()
    assert (done.returncode == 0) == works, done.stderr
    assert works or re.search("DownloadError: cannot download .*404", done.stderr)


def test_the_stem_folds_in_batch_norm_and_the_normalization():
    graph = build_mobilenet_v2(seeded_checkpoint)
    _, weights, bias = graph.nodes[1].inputs
    patch = np.random.default_rng(0).integers(0, 256, (3, 3, 3))
    got = (weights.array * (patch - graph.metadata["pixels"][0]["mean"][0])).sum((1, 2, 3)) + bias.array
    normalized = Pixels.parse("imagenet").real(patch).transpose(2, 0, 1)
    sums = (seeded_checkpoint("conv_stem.weight", (32, 3, 3, 3)) * normalized).sum((1, 2, 3))
    gain, offset, mean, variance = (
        seeded_checkpoint(f"bn1.{part}", (32,)) for part in ("weight", "bias", "running_mean", "running_var")
    )
    np.testing.assert_allclose(got, (sums - mean) / np.sqrt(variance + 1e-5) * gain + offset, atol=1e-4)


def test_the_seeded_network_takes_a_photos_bytes_and_runs_in_litert(monkeypatch, tmp_path):
    from PIL import Image

    monkeypatch.setenv("BYOC_CACHE_DIR", str(tmp_path))
    graph = byoc.load(zoo.seeded_mobilenet_v2())
    assert output_labels(graph) == (None,)
    assert sum(node.macs for node in byoc.compiler.plan(graph, []).graph.nodes) == 300_774_272
    (sample,) = read_samples(graph, [zoo.photo("chelsea")])
    assert_same(sample.arrays[0][0], np.asarray(Image.open(zoo.photo("chelsea")).resize((224, 224))))
    (scores,) = litert_outputs(zoo.seeded_mobilenet_v2().read_bytes(), sample.arrays)
    assert_same(byoc.interpret(graph, *sample.arrays)[0], scores)
    assert len(np.unique(scores)) > 2


@pytest.mark.hub
@pytest.mark.system
def test_mobilenet_v2_names_photos_that_it_was_not_calibrated_on(shared_data):
    graph = byoc.load("mobilenet-v2")
    expected = {"elephant-299.jpg": ("elephant", "tusker"), "parrot.jpg": ("macaw",), "cat.bmp": ("cat",)}
    for name, words in expected.items():
        (sample,) = read_samples(graph, [shared_data / "images" / name])
        (scores,) = litert_outputs(zoo.mobilenet_v2().read_bytes(), sample.arrays)
        best = top_classes(scores, graph.outputs[0].type, output_labels(graph)[0])[0][0]
        assert any(word in best.label for word in words), best


def test_a_model_is_quantized_again_when_the_quantizer_changes(monkeypatch, tmp_path):
    keys = []
    monkeypatch.setattr("byoc.files.PACKAGE", tmp_path / "byoc")
    monkeypatch.setattr(zoo, "photo", lambda name: Path(__file__))
    monkeypatch.setattr("byoc.cache.entry", lambda kind, key, fill: keys.append(key) or tmp_path)
    monkeypatch.setattr(zoo, "manifest", lambda: {"mobilenet-v2": {"photos": ["cat"]}})
    (tmp_path / "byoc" / "quantize").mkdir(parents=True)
    for text in ("old", "old", "new"):
        (tmp_path / "byoc" / "quantize" / "convert.py").write_text(text)
        zoo.mobilenet_v2()
    assert keys[0] == keys[1] != keys[2]
