"""`batchyard logs`: finds the processes that are asked about, reads their output, and writes it out."""
