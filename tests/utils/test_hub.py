"""Downloads, from a server on loopback."""

import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import rushlight as rl
from rushlight import hub

rl.save({"a": rl.ones(1), "padding": rl.zeros(100_000)}, _buffer := io.BytesIO())
BODY = _buffer.getvalue()
DIGEST = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if "absent" in self.path:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(BODY[:1000] if "cut" in self.path else BODY)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.asked, made.url = [], f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def test_a_download_shows_progress_if_asked(server, tmp_path, capsys):
    hub.download_url_to_file(f"{server.url}/file", tmp_path / "a", DIGEST[:10], progress=False)
    assert capsys.readouterr().err == ""
    hub.download_url_to_file(f"{server.url}/file", str(tmp_path / "b"))
    assert "(100%)" in capsys.readouterr().err
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == BODY


@pytest.mark.parametrize(
    ("name", "prefix", "message"),
    [("cut", None, "was interrupted"), ("absent", None, "404"), ("file", "00", "invalid hash")],
)
def test_a_failed_download_leaves_the_old_file(server, tmp_path, name, prefix, message):
    (tmp_path / "old").write_text("old")
    for target in ("old", "new"):
        with pytest.raises((OSError, RuntimeError), match=message):
            hub.download_url_to_file(f"{server.url}/{name}", tmp_path / target, prefix)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old", "old")]


def test_weights_are_downloaded_once_and_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))

    def load(name):
        return rl.utils.model_zoo.load_url(f"{server.url}/{name}?x=1", check_hash=True)["a"]

    name = f"net-{DIGEST[:8]}.pth"
    assert load(name) == load(name) == 1 and len(server.asked) == 1
    (tmp_path / "hub" / "checkpoints" / name).write_bytes(BODY[:-1])
    with pytest.raises(RuntimeError, match="is damaged"):
        load(name)
    with pytest.raises(RuntimeError, match="invalid hash"):
        load("net-00000000.pth")
    with pytest.raises(OSError, match=r"save http.* as .*absent\.pth"):
        load("absent.pth")
    with pytest.raises(ValueError, match="file_name"):
        load("")
