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
#: A form for speed may make a tensor this large, or twice the model's largest.
MAX_FORM_ELEMENTS = 2**29
#: The dense form of one sparse tensor.
MAX_SPARSE_BYTES = 2**30
#: Folding may grow a small constant to this many elements; past it the engine computes them.
MAX_GROWN_ELEMENTS = 2**22
#: A search for the node behind a failure starts no further trial after this long.
MAX_SEARCH_SECONDS = 120
#: How long the tuner searches, unless it is told.
TUNING_SECONDS = 180
#: All folded constants together may take this, plus this many times the bytes of the weights.
MAX_FOLDED_BYTES = 2**30
MAX_FOLDED_PER_WEIGHT_BYTE = 32
#: Each level of control flow converts its bodies more than once, so deep nests multiply.
MAX_SUBGRAPH_VISITS = 4096
#: The parts that one tensor is split into, or summed from, each of which takes a layer.
MAX_SEQUENCE_LENGTH = 8192
