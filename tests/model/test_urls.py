import pytest

from batchyard.model.errors import PropertyError
from batchyard.model.specs.files import ResourceFile
from batchyard.model.specs.wire import decode


@pytest.mark.parametrize("name", ["a#2", "a?b"])
def test_a_stored_file_is_not_mistaken_for_the_one_before_its_hash_or_question_mark(name):
    with pytest.raises(PropertyError, match="%23"):
        decode(ResourceFile, {"httpUrl": f"batchyard://box/{name}", "filePath": "a"})
