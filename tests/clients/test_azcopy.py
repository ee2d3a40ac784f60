import shutil
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas

TREE = {
    "empty": b"",
    "notes/grüß dich & co.txt": b"hello",
    "notes/100%+more": b"percent",
    "deep/er/and/deeper/large.bin": Random(0).randbytes(3 * 2**20 + 17),
    **{f"many/{number}": b"%d" % number for number in range(40)},
}


@pytest.fixture
def azcopy(run_client, pytestconfig, tmp_path):
    # The package's copy is not executable.
    package = pytestconfig.rootpath / ".node-client/node_modules/@azure-tools/azcopy-linux"
    program = shutil.copy(package / "dist/bin/azcopy_linux_amd64", tmp_path / "azcopy")
    program.chmod(0o700)
    return lambda *words: run_client(program, *words, "--skip-version-check").stdout


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_azcopy_copies_a_tree_in_and_out(azcopy, server, box, tmp_path):
    for name, data in TREE.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_bytes(data)
    container = BlobServiceClient.from_connection_string(server.storage_connection_string).create_container(box)
    expiry = datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas(server.account, box, server.storage_key, permission="racwdl", expiry=expiry)
    whole, tree = f"{container.url}?{sas}", f"{container.url}/tree?{sas}"

    # azcopy tells the kind of service from the host's name, and an address tells it nothing.
    azcopy("copy", "tree", whole, "--recursive", "--from-to=LocalBlob", "--put-md5", "--block-size-mb=1")
    azcopy("copy", tree, "back", "--recursive", "--from-to=BlobLocal", "--check-md5=FailIfDifferentOrMissing")

    assert contents(tmp_path / "back/tree") == TREE
    assert list(container.list_blob_names()) == sorted(f"tree/{name}" for name in TREE)

    shutil.rmtree(tmp_path / "tree/many")
    azcopy("sync", "tree", tree, "--from-to=LocalBlob", "--delete-destination=true")
    assert list(container.list_blob_names()) == sorted(f"tree/{name}" for name in contents(tmp_path / "tree"))

    azcopy("remove", tree, "--recursive", "--from-to=BlobTrash")
    assert list(container.list_blob_names()) == []
