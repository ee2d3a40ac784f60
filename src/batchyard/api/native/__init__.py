"""The handlers under /batchyard/v1, for what Batch lacks. They may build on those in `batch`."""
