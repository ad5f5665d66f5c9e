"""Downloads come from a loopback server. Nothing here reaches the network."""

import hashlib
import re
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support import SHARED, needs_shared

import cskeras
from cskeras.data import benchmark, benchmarks

REGISTRY = dict(line.split() for line in benchmarks.REGISTRY_FILE.read_text().splitlines()[1:])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = Path(self.path).name
        self.server.requests.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if name == self.server.truncated else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(image_directory, tmp_path, monkeypatch):
    """Serves eight images as "Set5"."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files = {path.name: path.read_bytes() for path in sorted(image_directory.iterdir())}
    server.requests, server.truncated = [], None
    lines = (f"Set5/{n} {hashlib.sha256(data).hexdigest()}\n" for n, data in server.files.items())
    (tmp_path / "registry.txt").write_text("".join(lines))
    monkeypatch.setattr(benchmarks, "REGISTRY_FILE", tmp_path / "registry.txt")
    url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setattr(benchmarks, "BASE_URLS", {"Set5": url})
    monkeypatch.setenv("CSKERAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_files_are_downloaded_once_and_again_if_corrupt(server):
    directory = benchmark("Set5")
    assert benchmark("Set5") == directory and server.requests == list(server.files)
    (directory / "3.png").write_bytes(b"corrupt")
    assert read_files(benchmark("Set5")) == server.files
    assert server.requests[8:] == ["3.png"]


def test_interrupted_download_resumes_without_a_partial_file(server):
    server.truncated = "2.png"
    with pytest.raises(ConnectionError, match=r"2\.png.*completed files are kept"):
        benchmark("Set5")
    assert sorted(read_files("cache/Set5")) == ["0.png", "1.png"]
    server.truncated = None
    assert read_files(benchmark("Set5")) == server.files
    assert server.requests.count("0.png") == 1


def test_wrong_checksum_is_rejected(server):
    server.files["0.png"] = b"another file"
    with pytest.raises(ValueError, match=r"SHA256.*0\.png"):
        benchmark("Set5")
    assert not read_files("cache/Set5")


def test_offline_error_names_the_cache_and_a_filled_cache_works(server, image_directory, tmp_path):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        benchmarks.BASE_URLS["Set5"] = f"http://127.0.0.1:{closed_port.getsockname()[1]}/"
        with pytest.raises(ConnectionError, match="work offline") as error:
            benchmark("Set5")
        assert str(tmp_path / "cache" / "Set5") in str(error.value)
        for path in image_directory.iterdir():
            path.rename(tmp_path / "cache" / "Set5" / path.name)
        assert read_files(benchmark("Set5")) == server.files


def test_evaluate_downloads_a_name_only_if_no_such_path_exists(server, image_directory):
    model = cskeras.baselines.Linear(cskeras.SpectralSampling(0.25))
    downloaded = cskeras.evaluate(model, "Set5")
    assert list(downloaded.sets) == ["Set5"] and len(downloaded.scores) == 8
    (image_directory / "0.png").unlink()
    image_directory.rename("Set5")
    assert len(cskeras.evaluate(model, "Set5").scores) == 7


def test_unknown_name_lists_the_sets(server):
    with pytest.raises(ValueError, match=r"Set5.*got 'Set6'"):
        benchmark("Set6")


def test_registry_is_complete_and_pinned():
    counts = Counter(key.partition("/")[0] for key in REGISTRY)
    assert counts == {"Set11": 11, "BSD68": 68, "Urban100": 100, "Set5": 5, "Set14": 14}
    assert all(re.search("/[0-9a-f]{40}/", benchmarks.BASE_URLS[name]) for name in counts)


@needs_shared
def test_registry_matches_the_local_copies():
    paths = list(SHARED.glob("data/benchmarks/*/*"))
    digests = {
        f"{p.parent.name}/{p.name}": hashlib.sha256(p.read_bytes()).hexdigest() for p in paths
    }
    assert digests and digests.items() <= REGISTRY.items()
