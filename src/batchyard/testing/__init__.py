"""An empty Batch account for a test, with controls that Azure lacks."""

from batchyard.testing.account import Batchyard

__all__ = ["Batchyard"]
