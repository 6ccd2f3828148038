"""llama.cpp's own server, on a socket in a temporary folder."""

import contextlib
import http.client
import json
import os
import platform
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

# A cache of floats and plain attention, so that only the file can differ from our model.
EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")
SMALL = ("-c", "256", "-np", "1", "-t", "1", "--no-warmup", "--offline", "-fit", "off")


def program():
    """CI installs it, except on Arm, for which conda-forge may have no package."""
    path = shutil.which("llama-server")
    if not path and not (os.environ.get("CI") and platform.machine() == "x86_64"):
        pytest.skip("llama.cpp's llama-server is not on PATH")
    assert path, "llama.cpp's llama-server is not on PATH"
    return path


def _request(address, route, body=None):
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(300)
        connection.sock.connect(address)
        connection.request("POST" if body else "GET", route, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read().decode(errors="replace"))


def _is_ready(address):
    with contextlib.suppress(FileNotFoundError, ConnectionError):
        return _request(address, "/health")[0] == 200


@contextlib.contextmanager
def serving(path):
    """Gives a function that posts its keywords to a route, and returns the answer."""

    def post(route, **body):
        status, answer = _request(address, route, body)
        assert status == 200, answer
        return answer

    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:
        address = f"{folder}/server.sock"
        command = [program(), "-m", path, "--host", address, *EXACT, *SMALL]
        with subprocess.Popen(command, stdout=log, stderr=log) as server:
            try:
                while not _is_ready(address):
                    assert server.poll() is None, (log.seek(0), log.read())[1][-3000:]
                    time.sleep(0.02)
                yield post
            finally:
                server.kill()
