"""The variables that limit a task's threads. Commands that must start quickly import this."""

# What `limitThreads` sets. The other libraries fall back on the first.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
# Set beside them, so that a `run` inside the task can tell them from the user's own.
THREADS_MARK = "BATCHYARD_THREADS"
