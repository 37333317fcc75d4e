"""Each model API's wire format, and the one exchange that asks the model again after a block.

The proxy and the wrapped clients only carry bytes for it. A new API is a file here with an `Api`, its `Draft` and its
`Stream`, and a route in the server.
"""
