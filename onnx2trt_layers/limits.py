"""Limits on what a model may ask for. Each is above what real models need."""

#: Protocol Buffers cannot read a larger message. Larger models keep their weights in external data.
MAX_FILE_BYTES = 2**31 - 1
#: Functions and subgraphs inside one another.
MAX_NESTING = 32
#: Nodes, once every function call is replaced by its body.
MAX_NODES = 500_000
#: TensorRT's own limits on a tensor.
MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1
#: The dense form of one sparse tensor.
MAX_SPARSE_BYTES = 2**30
#: Folding may grow a constant up to this many elements; past it the engine computes them.
MAX_GROWN_ELEMENTS = 2**22
#: A search for the node behind a failure starts no further trial after this long.
MAX_SEARCH_SECONDS = 120
