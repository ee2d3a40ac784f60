"""Answers `why`. It asks placement's own functions, and changes no record."""
