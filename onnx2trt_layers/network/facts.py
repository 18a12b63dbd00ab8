"""What converting a model teaches about the inputs that it accepts."""

from dataclasses import dataclass, field

from onnx2trt_layers.network.dims import Dim, Shape, Size, Symbol
from onnx2trt_layers.network.dtypes import DType


@dataclass(frozen=True)
class Requirement:
    """Why a condition on sizes must hold."""

    node: str
    reason: str
    #: Whether the user's own shapes may break it.
    soft: bool = False


@dataclass(frozen=True)
class DistinctIndices:
    """How an input indexes axes of these `lengths` without naming a place twice."""

    lengths: Shape
    #: The input's axis along which the indices differ; None if whole index tuples do.
    axis: int | None


@dataclass(frozen=True)
class Filled:
    """How many positions of a key-value cache an input may say are in use."""

    least: Size
    most: Size
    #: It holds their number plus this; or, for None, a mask of them.
    offset: int | None


@dataclass(frozen=True)
class Barrier:
    """Before an input of a node's layers of one kind."""

    node: str
    kind: str
    input: int
    copies: bool


@dataclass
class Facts:
    #: Conditions on dynamic sizes, each 1 when the model can run.
    requirements: dict[Dim, Requirement] = field(default_factory=dict)
    #: By choice and node, a condition and the form to take if the shape ranges break it.
    other_forms: dict[tuple[str, str], tuple[Dim, str]] = field(default_factory=dict)
    #: The same, for a form to take if the condition holds at the largest shapes.
    forms_at_most: dict[tuple[str, str], tuple[Size, str]] = field(default_factory=dict)
    #: By choice and node, the forms that the tuner may try.
    tunable: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
    #: The names of the tensors that convolutions of images give.
    convolved_images: list[str] = field(default_factory=list)
    #: By number of channels, the kernel size of the dynamic FP32 depthwise convolutions.
    depthwise_kernels: dict[int, tuple[int, ...]] = field(default_factory=dict)
    #: Whether the model has limits on its shapes that `requirements` cannot express.
    incomplete: bool = False
    #: Whether the network has any so far.
    has_loops: bool = False
    has_convolutions: bool = False
    has_ranked_images: bool = False
    has_1d_windows: bool = False
    has_conditionals: bool = False
    #: Whether an output normalizes a 1-D convolution or pool; known once the network is whole.
    ends_in_normalized_line: bool = False
    #: The nodes whose results go on to a convolution, which wants the channels last.
    before_convolutions: set[str] = field(default_factory=set)
    #: Those whose results go on to an activation that takes more than a comparison.
    before_functions: set[str] = field(default_factory=set)
    #: The nodes that multiply quantized operands by their levels, which TF32 holds exactly.
    level_products: set[str] = field(default_factory=set)
    #: The resize layers that may skip elements of their input, by name.
    shrinking: set[str] = field(default_factory=set)
    #: The slice layers that add samples to a batch of images, by name.
    padded_batches: set[str] = field(default_factory=set)
    barriers: set[Barrier] = field(default_factory=set)
    #: The nodes that must not compute in 16 bits, each with the reason.
    fp32_nodes: dict[str, str] = field(default_factory=dict)
    #: The nodes whose form multiplies by added zeros, so that a NaN reaches further.
    spreading_nans: set[str] = field(default_factory=set)
    #: Whether these fixed shapes break a soft requirement.
    is_unusual: bool = False
    #: The shape of every tensor in the network; but by node, those inside a form for speed.
    shapes: list[Shape] = field(default_factory=list)
    form_shapes: dict[str, list[Shape]] = field(default_factory=dict)
    #: The shapes of all values that have a tensor, by its name.
    tensor_shapes: dict[str, Shape] = field(default_factory=dict)
    #: For inputs whose elements are used as sizes, the symbols that stand for the elements.
    size_inputs: dict[str, list[Symbol]] = field(default_factory=dict)
    #: For inputs that end up as indices, the sizes of the axes that they index.
    index_limits: dict[str, set[Size]] = field(default_factory=dict)
    #: The inputs whose indices must not repeat.
    distinct_indices: dict[str, DistinctIndices] = field(default_factory=dict)
    #: For inputs that say how much of an axis is filled, the size of that axis.
    lengths: dict[str, Size] = field(default_factory=dict)
    #: By input, what it says of a key-value cache; and the sizes that count a step's new tokens.
    filled: dict[str, Filled] = field(default_factory=dict)
    new_tokens: set[Size] = field(default_factory=set)
    #: The inputs of a few floats that scale a size, as a speed does.
    rates: set[str] = field(default_factory=set)
    #: The inputs that ONNX wants to be zero.
    zeros: set[str] = field(default_factory=set)
    #: For scalar inputs, the constants that they are compared with.
    compared_with: dict[str, set[int]] = field(default_factory=dict)
    #: The inputs that choose between branches which take different sizes.
    switches: set[str] = field(default_factory=set)
    #: The type and shape of each tensor of the main graph, by its name in the model.
    tensors: dict[str, tuple[DType, Shape]] = field(default_factory=dict)

    @property
    def allows_memory_by_shape(self) -> bool:
        """TensorRT-RTX 1.6.1 misjudges the scratch memory that a shape needs in control flow."""
        return not (self.has_loops or self.has_conditionals)
