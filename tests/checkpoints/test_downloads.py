"""Releases are served from a loopback server, with the checksums of the files that stand in."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from mrcnn_fpn import load_model, utils
from mrcnn_fpn.checkpoints.opening import open_weights, weights_path
from mrcnn_fpn.checkpoints.releases import RELEASES
from mrcnn_fpn.errors import WeightsError
from tests.checkpoints.files import torchvision_state, write_pth

FILE = "maskrcnn_resnet50_fpn_v2_coco-73cbd019.pth"


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()
            self.wfile.write(server.body[: server.cut])

        def log_message(self, *_):
            pass

    def publish(name, body):
        release, server.body = RELEASES[name], body
        checksum = hashlib.new(release.algorithm, body).hexdigest()[:8]
        monkeypatch.setitem(RELEASES, name, release._replace(checksum=checksum))

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.cut, server.publish = [], None, publish
    server.url, server.cache = f"http://127.0.0.1:{server.server_port}", tmp_path / "cache"
    monkeypatch.setenv("MRCNN_FPN_MIRROR", server.url)
    monkeypatch.setenv("MRCNN_FPN_CACHE", str(server.cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    publish("coco", b"weights" * 1000)
    yield server
    server.shutdown()
    server.server_close()


def test_a_cut_download_is_never_kept_and_is_fetched_again(server):
    server.cut = 3500
    with pytest.raises(WeightsError, match="cut off after 3,500 of 7,000"):
        weights_path("coco")
    assert not list(server.cache.iterdir())
    server.cut = None
    assert weights_path("coco").read_bytes() == weights_path("coco").read_bytes() == server.body
    assert server.requests == [f"/{FILE}"] * 2


def test_a_damaged_copy_is_replaced_and_a_wrong_download_is_refused(server):
    weights_path("coco").write_bytes(server.body[:100])
    assert weights_path("coco").read_bytes() == server.body
    (server.cache / FILE).unlink()
    server.body = b"<html>Sign in to this network</html>"
    with pytest.raises(WeightsError, match="wrong checksum"):
        weights_path("coco")
    assert not list(server.cache.iterdir())


def test_with_no_network_the_error_says_what_to_fetch_and_where_to_put_it(server, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("Network is unreachable")

    monkeypatch.setattr("urllib.request.urlopen", unreachable)
    with pytest.raises(WeightsError) as error:
        load_model("coco")
    assert f"{server.url}/{FILE}" in str(error.value)
    assert str(server.cache / FILE) in str(error.value)
    (server.cache / FILE).write_bytes(server.body)
    assert weights_path("coco") == server.cache / FILE


def test_matterports_download_is_checked(server, tmp_path):
    with pytest.raises(WeightsError, match="wrong checksum"):
        utils.download_trained_weights(tmp_path / "coco.h5")
    server.publish("mask_rcnn_coco", b"other weights")
    utils.download_trained_weights(str(tmp_path / "coco.h5"), verbose=0)
    assert (tmp_path / "coco.h5").read_bytes() == b"other weights"


def test_a_release_gets_its_class_names_and_epsilon_under_any_file_name(server, tmp_path):
    state = dict(torchvision_state("narrow_faster"))
    for key in [key for key in state if "box_predictor" in key]:
        state[key] = np.resize(state[key], (len(state[key]) // 4 * 91, *state[key].shape[1:]))
    path = write_pth(tmp_path / "renamed.pth", state)
    assert "CLASS_NAMES" not in open_weights(path).settings
    server.publish("fasterrcnn_resnet50_fpn", path.read_bytes())
    assert open_weights(path).conventions.norm_epsilon == 0
    names = load_model("fasterrcnn_resnet50_fpn").class_names
    assert [names[i] for i in (1, 13, 18, 90)] == ["person", "stop sign", "dog", "toothbrush"]
