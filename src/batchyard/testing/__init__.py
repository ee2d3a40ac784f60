"""An empty Batch account for a test, with controls that Azure lacks.

Only `Batchyard` and the pytest fixture are public. It embeds the real server and attaches itself through the server's
hooks, and no other package imports it.
"""

from batchyard.testing.account import Batchyard

__all__ = ["Batchyard"]
