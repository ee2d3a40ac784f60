"""A batch scheduler for your own machines that speaks the Azure Batch API.

PYTEST_DONT_REWRITE: pytest takes any package that holds a plugin for test code, and would recompile it.
"""

__version__ = "0.1.0"
