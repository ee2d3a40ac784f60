"""Slurm's commands, as a thin client of the API. Nothing below this package knows of Slurm.

Tools call these commands hundreds of times, so every module imports little, and the rarely needed only on use.
"""
