"""The Batch REST API and Batchyard's own routes. They translate, and decide nothing.

A handler reads from a view of the store, and changes the account only through `Service.apply`. `routes` lists every
address, `http` is what all requests share, `batch` and `native` hold the handlers, and `render` makes Batch's JSON.
"""
