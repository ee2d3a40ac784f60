import subprocess
import sys

import pytest

# Its mounts are made in a namespace of its own, and end with it.
SCRIPT = """
set -e
mkdir -p data/plain "data/disk 2" data/covered/below data-other
for place in "data/disk 2" data/covered/below data/covered data-other; do mount -t tmpfs -o nosuid none "$place"; done
ln -s data link
exec "$@"
"""
PROGRAM = """
import os
from batchyard.agent.shim.read_only import protect

protect([os.path.abspath("link")])
for place in ("data", "data/plain", "data/disk 2", "data/covered", "data-other"):
    try:
        open(f"{place}/new", "x").close()
    except OSError as error:
        print(place, error.strerror)
"""
UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.parametrize("rights", [[], ["setpriv", "--bounding-set=-sys_admin"]], ids=["root", "user namespace"])
def test_file_systems_inside_a_read_only_folder_cannot_be_written_either(tmp_path, rights):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    command = [*UNSHARE, "sh", "-c", SCRIPT, "sh", *rights, sys.executable, "-c", PROGRAM]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    places = ("data", "data/plain", "data/disk 2", "data/covered")
    assert output.splitlines() == [f"{place} Read-only file system" for place in places]
