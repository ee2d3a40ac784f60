"""Hello.gpus."""

import os

import pytest


@pytest.mark.local_engine
def test_each_server_is_believed_about_gpus_though_the_agent_lives_on(unstarted, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-aa11'; echo '1, GPU-bb22'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for gpus in (None, ("2", "5"), ()):
        unstarted.start(gpus=gpus)
        unstarted.stop(keep_tasks=True)
    assert [hello.gpus for hello in unstarted.hellos] == [("0", "1"), ("2", "5"), ()]
    assert len({hello.boot for hello in unstarted.hellos}) == 1
