"""The service at which the processes of TensorFlow, JAX or any other program find and wait for each other.

`coordinator` and the parts that it holds decide everything, without I/O or a clock. The `dialects` translate
requests for it, and `server` owns the socket and the time.
"""
