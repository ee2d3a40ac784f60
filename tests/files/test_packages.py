import os
import stat

from tests.files.builders import package
from tests.sdk15.builders import refused, start_task, task
from tests.transfer.builders import entry, zipped


def tool(words):
    return zipped(entry("bin/tool", f"#!/bin/sh\necho {words}".encode(), stat.S_IFREG | 0o755))


def test_pools_and_tasks_share_one_copy_of_each_version(scene, account):
    name = f"My-tool{os.urandom(4).hex()}"
    default = f"$AZ_BATCH_APP_PACKAGE_{name.lower().replace('-', '_')}"
    account.add_package(name, "1.0", tool("one"))
    account.add_package(name, "2.0", tool("two"))
    start = start_task(f"{default}/bin/tool", wait_for_success=True)
    pool = scene.pool(slots=3, application_package_references=[package(name)], start_task=start)
    job, newer = scene.job(pool), {"application_package_references": [package(name, "2.0")]}
    job.add(*(task(each, f"{default}/bin/tool; {default}_2_0/bin/tool", **newer) for each in "abc"))
    job.wait_completed(3)
    assert pool.file("startup/stdout.txt") == "one\n"
    assert [job.file(each) for each in "abc"] == ["one\ntwo\n"] * 3
    assert len([path for path in pool.paths() if path.startswith("applications/") and path.count("/") == 1]) == 2

    account.add_package(name, "2.0", tool("mended"))
    job.run(task("d", f"{default}_2_0/bin/tool", **newer))
    assert job.file("d") == "mended\n"


def test_a_missing_package_fails_a_task_and_refuses_a_pool(scene):
    references = {"application_package_references": [package("nothing")]}
    info = scene.job().run(task("t", **references))
    assert (info.failure_info.code, info.exit_code) == ("ApplicationPackageError", None)
    assert "batchyard app add" in info.failure_info.message
    with refused(409, "InvalidApplicationPackageReferences"):
        scene.pool(**references)
