"""A Podman with a store and settings of its own, which reaches no registry but the test's."""

import base64
import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

IMAGE = "localhost/batchyard-test"
_PROGRAMS = ("sh", "cat", "echo", "env", "id", "ls", "ps", "pwd", "readlink", "sleep", "touch")
_SETTINGS = """
[containers]
netns = "none"
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{directory}/tmp"
[network]
network_config_dir = "{directory}/networks"
"""
_STORAGE = """
[storage]
driver = "vfs"
graphroot = "{directory}/store"
runroot = "{directory}/run"
"""
_REGISTRIES = """
unqualified-search-registries = []
[[registry]]
location = "localhost"
blocked = true
[[registry]]
location = "{registry}"
insecure = true
"""


class Podman:
    def __init__(self, directory, registry):
        assert shutil.which("podman"), "these tests need: apt-get install podman runc busybox-static"
        # A Docker client finds no engine here, whatever the machine has.
        self.variables = {"DOCKER_HOST": f"unix://{directory}/no.sock", "DOCKER_CONFIG": f"{directory}/docker"}
        files = {"CONF": _SETTINGS, "STORAGE_CONF": _STORAGE, "REGISTRIES_CONF": _REGISTRIES}
        for name, text in files.items():
            (directory / name).write_text(text.format(directory=directory, registry=registry.address))
            self.variables[f"CONTAINERS_{name}"] = str(directory / name)
        (directory / "image.tar").write_bytes(root_file_system())
        changes = ('CMD ["/bin/echo", "entry point"]', "WORKDIR /bin", "ENV PATH=/bin")
        self("import", *(f"--change={change}" for change in changes), directory / "image.tar", IMAGE)

    def __call__(self, *arguments):
        done = subprocess.run(["podman", *arguments], env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def containers(self):
        return self("ps", "--all", "--quiet").split()


def root_file_system():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(shutil.which("busybox"), "bin/busybox")
        for name in _PROGRAMS:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return archive.getvalue()


class Registry(ThreadingHTTPServer):
    """Serves one image under any name, to those who know the password."""

    username, password = "reader", "s3cret words"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RegistryHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.blobs = {}
        layer = root_file_system()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        self.manifest = {
            "schemaVersion": 2,
            "config": self._add("config.v1+json", json.dumps(config).encode()),
            "layers": [self._add("layer.v1.tar+gzip", gzip.compress(layer, 1))],
        }

    def _add(self, kind, data):
        self.blobs[_digest(data)] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": _digest(data), "size": len(data)}


class _RegistryHandler(BaseHTTPRequestHandler):
    def handle(self):
        # Podman tries TLS first, and must be told at once that there is none.
        if self.rfile.peek(1).startswith(b"\x16"):
            self.wfile.write(b"HTTP/1.0 400 No TLS\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        login = base64.b64encode(f"{self.server.username}:{self.server.password}".encode()).decode()
        known = self.headers["Authorization"] == f"Basic {login}"
        blob = self.server.blobs.get(self.path.rpartition("/")[2], json.dumps(self.server.manifest).encode())
        body = blob if known else b'{"errors": [{"code": "UNAUTHORIZED", "message": "wrong password"}]}'
        self.send_response(200 if known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json" if known else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
