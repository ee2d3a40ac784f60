"""The training jobs of the README and the docs, as they are written there."""

import shutil

import pytest

from tests.docs.manual import blocks_for
from tests.docs.reader import Reader


@pytest.mark.parametrize("block", blocks_for("frameworks"), ids=lambda block: block.page)
def test_the_manuals_gang_trains(block, tmp_path):
    with Reader(tmp_path) as reader:
        if block.language == "yaml":
            shutil.copy(reader.folder / "examples/jax/train.py", reader.folder)
        output = reader.follow([block])

    assert output.count("as in one process") == 2, output
