"""The commands that show and change what is queued: `squeue`, `sacct`, `scancel`, `sinfo` and `scontrol`."""
