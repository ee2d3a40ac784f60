"""Data directories that earlier releases wrote."""

import tarfile
from pathlib import Path


def unpack(name, folder):
    """Return the data directory."""
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as archive:
        # Python 3.11.2 has no filters, and ignores this.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder / "data"
