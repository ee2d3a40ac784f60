"""Prints what a process knows of its place, as a line of JSON. It needs no framework."""

import json
import os
import sys

PREFIXES = ("TORCH", "MASTER_", "ROLE_", "GROUP_", "LOCAL_", "CUDA_VISIBLE", "OMP_", "RANK", "WORLD_SIZE")

seen = {name: value for name, value in os.environ.items() if name.startswith(PREFIXES)}
sys.stdout.write(json.dumps(seen | {"cwd": os.getcwd()}) + "\n")
