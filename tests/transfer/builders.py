"""Builds transfers, and runs them as an agent does."""

import hashlib
import io
import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec

from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from batchyard.model import tokens
from batchyard.model.blobs import STORAGE_ROUTE, blob_route
from batchyard.model.protocol.transfers import TransferResult
from batchyard.model.records import Package
from batchyard.model.settings import StorageAccess
from batchyard.model.specs.files import OutputFile
from batchyard.model.specs.wire import decode
from batchyard.transfer import dispatch as transfers
from batchyard.transfer.web import Web


def run(transfer):
    """In this process, which is quicker."""
    return transfers.run(transfer, Web(transfer.storage))


@contextmanager
def started(transfer, *, program=("-m", "batchyard.transfer"), environment=None):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *program], env=os.environ | (environment or {}), **pipes) as process:
        try:
            tell(process, transfer)
            yield process
        finally:
            process.kill()


def tell(process, message):
    process.stdin.write(msgspec.json.encode(message) + b"\n")
    process.stdin.flush()


def result_of(process):
    result = msgspec.json.decode(process.stdout.read(), type=TransferResult)
    assert process.wait() == 0
    return result


def output(pattern, url, path=None, headers=None):
    container = {"containerUrl": url, "path": path}
    container["uploadHeaders"] = [{"name": name, "value": value} for name, value in (headers or {}).items()]
    options = {"uploadCondition": "taskcompletion"}
    return decode(
        OutputFile, {"filePattern": pattern, "destination": {"container": container}, "uploadOptions": options}
    )


def write_tree(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def entry(name, data=b"", mode=stat.S_IFREG | 0o644):
    info = ZipInfo(name)
    info.external_attr, info.compress_type = mode << 16 or 0x20, ZIP_DEFLATED
    return info, data


def link(name, target):
    return entry(name, target.encode(), stat.S_IFLNK | 0o777)


def zipped(*entries):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for info, data in entries:
            archive.writestr(info, data)
    return buffer.getvalue()


def package_of(data):
    return Package(application_id="Tool", variable="TOOL", version="1.0", digest=hashlib.sha256(data).hexdigest())


class Account:
    """A real server's storage."""

    def __init__(self, server):
        self.client = Client(Credentials(server.endpoint, server.account, server.key))
        token = tokens.mint(tokens.secret_of(server.key), tokens.STORAGE_SCOPE)
        self.access = StorageAccess(endpoint=server.endpoint, token=token)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()

    def put(self, container, files):
        for name, data in files.items():
            self.client.upload(blob_route(container, name), [data], len(data))

    def get(self, container, name, **headers):
        return self.client.request("GET", blob_route(container, name), headers=headers)

    def names(self, container, **query):
        return [blob["name"] for blob in self.client.items(f"{STORAGE_ROUTE}/{container}", query)]

    def read(self, container):
        return {name: self.get(container, name).content for name in self.names(container)}

    def add_package(self, application, version, data, **query):
        self.client.upload(f"/batchyard/v1/applications/{application}/versions/{version}", [data], len(data), query)
