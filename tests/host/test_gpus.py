"""A script stands in for nvidia-smi, and prints what it would."""

import pytest

from batchyard.host.gpus import find_gpus, parse_gpus

THREE = "printf '0, GPU-aa11\\n1, GPU-ab22\\n2, GPU-cc33\\n'"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("0", ""),
        ("3", "0 1 2"),
        ("0,", "0"),
        ("0, 2,03", "0 2 3"),
        ("GPU-aa11", "GPU-aa11"),
        ("1,MIG-b-2", "1 MIG-b-2"),
    ],
)
def test_a_count_or_ids_are_read(text, gpus):
    assert parse_gpus(text) == tuple(gpus.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "'' is no GPU"),
        ("-1", "'-1' is no GPU"),
        ("0,,1", "'' is no GPU"),
        ("all", "'all' is no GPU"),
        ("1,01", "GPU 1 is named twice"),
        ("5000", "at most 1024"),
    ],
)
def test_a_bad_value_is_explained(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_gpus(text)


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [(None, "0 1 2"), ("", ""), ("-1", ""), ("2,0", "2 0"), ("1,7,2", "1"), ("GPU-ab,GPU-cc33", "1 2"), ("GPU-a", "")],
)
def test_only_visible_devices_are_found(driver, monkeypatch, visible, gpus):
    driver(THREE)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert find_gpus() == tuple(gpus.split())


def test_no_driver_means_no_gpus_and_no_warning(driver, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert (find_gpus(), caplog.text) == ((), "")


def test_a_folder_on_the_path_that_cannot_be_entered_is_no_driver(tmp_path, monkeypatch, caplog):
    # A loop of links keeps root out too.
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.setenv("PATH", str(tmp_path / "loop"))
    assert (find_gpus(), caplog.text) == ((), "")


def test_a_driver_that_fails_is_quoted(driver, caplog):
    driver("echo cannot reach the driver; exit 9")
    assert find_gpus() == ()
    assert "cannot reach the driver" in caplog.text


def test_a_driver_that_hangs_is_given_up(driver, caplog):
    driver("exec sleep 600")
    assert find_gpus(seconds=0.1) == ()
    assert "did not answer" in caplog.text
