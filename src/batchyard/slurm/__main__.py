"""`python -m batchyard.slurm COMMAND ARGUMENTS`, which is what each installed command runs."""

import sys

from batchyard.slurm.main import main

sys.exit(main(sys.argv[1:]))
