"""Writes and reads the container `box` without a server."""

from contextlib import closing

from batchyard.storage.records import Properties

TEXT = Properties(content_type="text/plain", metadata={"Colour": "red"})


def put(storage, name, data=b"data", *more):
    with closing(storage.inbox.begin()) as draft:
        draft.write(data)
        return storage.blobs.put("box", name, draft, *more)


def stage(storage, name, block_id, data):
    with closing(storage.inbox.begin()) as draft:
        draft.write(data)
        storage.blobs.put_block("box", name, block_id, draft)


def read(storage, name):
    blob, file = storage.blobs.open("box", name)
    with file:
        return file.read(), blob.properties
