import subprocess
import sys

import pytest

# Its mounts are made in a namespace of its own, and end with it.
SCRIPT = """
set -e
mkdir -p data/plain/out/in "data/disk 2" data/disk3 data/covered/below data-other
for place in "data/disk 2" data/disk3 data/covered/below data/covered data-other; do
    mount -t tmpfs -o nosuid none "$place"
done
ln -s data link
exec "$@"
"""
PROGRAM = """
import sys
from batchyard.agent.shim.read_only import protect

protect(["data/plain/out/in", "link"], [".", "data/plain/out", "link/disk3"])
for place in sys.argv[1:]:
    try:
        open(f"{place}/new", "x").close()
    except OSError as error:
        print(place, error.strerror)
"""
UNSHARE = ["unshare", "--map-root-user", "--mount"]


@pytest.mark.parametrize("rights", [[], ["setpriv", "--bounding-set=-sys_admin"]], ids=["root", "user namespace"])
def test_all_inside_a_read_only_folder_is_read_only_but_for_writable_folders(tmp_path, rights):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    places = ("data", "data/plain", "data/disk 2", "data/covered", "data/plain/out/in")
    writable = ("data-other", "data/disk3", "data/plain/out")
    command = [*UNSHARE, "sh", "-c", SCRIPT, "sh", *rights, sys.executable, "-c", PROGRAM, *places, *writable]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.splitlines() == [f"{place} Read-only file system" for place in places]
