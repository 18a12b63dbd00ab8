"""Faults in convolutions and deconvolutions."""

from onnx2trt_layers.target.faults.entry import Fault, Reproducer

GROUPED_DECONVOLUTION = Fault(
    "grouped_deconvolution",
    network="a deconvolution layer with groups",
    symptom="no kernel, a crash, or wrong values",
    remedy="another form of ConvTranspose",
    reproducer=Reproducer(
        """(float[n, 2, t] x) => (y) {
            y = ConvTranspose<group = 2, strides = [2], pads = [1, 3]>(x, w)
        }""",
        {"w": (2, 2, 1)},
        [{"x": (2, 2, 3)}, {"x": (3, 2, 5)}],
        faulty_forms={"deconvolution": "layer"},
    ),
)

DECONVOLUTION_3D = Fault(
    "deconvolution_3d",
    network="a deconvolution layer in three dimensions",
    symptom="no kernel",
    remedy="another form of ConvTranspose",
    reproducer=Reproducer(
        """(float[1, 3, 4, 5, 6] x) => (y) {
            y = ConvTranspose<strides = [2, 1, 2]>(x, w)
        }""",
        {"w": (3, 2, 3, 2, 2)},
    ),
    not_shown=(
        "It was seen on an H200 at shapes that are not on record. On an H100, no random shape "
        "showed it."
    ),
)

STRIDED_UNIT_AXIS = Fault(
    "strided_unit_axis",
    network="a deconvolution layer with a stride on an axis of size 1, or longer than its result",
    symptom="no kernel, or wrong values",
    remedy="another form of ConvTranspose",
    reproducer=Reproducer(
        """(float[1, 3, 1, 6] x) => (y) {
            y = ConvTranspose<strides = [3, 2]>(x, w)
        }""",
        {"w": (3, 2, 2, 3)},
    ),
)

DECONVOLUTION_GAPS = Fault(
    "deconvolution_gaps",
    network="a deconvolution layer whose stride is longer than its kernel",
    symptom="wrong values, seen in dynamic 1-D layers without a bias",
    remedy="another form of ConvTranspose",
    reproducer=Reproducer(
        """(float[n, 4, t] x) => (y) {
            y = ConvTranspose<strides = [3]>(x, w)
        }""",
        {"w": (4, 32, 2)},
        [{"x": (2, 4, 18)}, {"x": (7, 4, 26)}, {"x": (3, 4, 21)}],
        faulty_forms={"deconvolution": "layer"},
    ),
)

STRIDE_WITH_DILATION = Fault(
    "stride_with_dilation",
    network="a deconvolution layer with both a stride and a dilation",
    symptom="no build",
    remedy="the dilation is written into the kernel",
    reproducer=Reproducer(
        """(float[1, 3, 5, 6] x) => (y) {
            y = ConvTranspose<strides = [2, 2], dilations = [2, 2]>(x, w)
        }""",
        {"w": (3, 2, 2, 2)},
    ),
    in_builder=True,
)

RESIDUAL_RACE = Fault(
    "residual_race",
    network="a static FP32 convolution plus a tensor that the kernel before it writes",
    symptom="most runs but the first add stale values",
    remedy="the sum waits for a tiny kernel that reads that tensor",
    reproducer=Reproducer(
        """(float[8, 256, 14, 14] x) => (y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, u)
            b = Relu(a)
            c = Conv<pads = [1, 1, 1, 1]>(b, v)
            shortcut = Conv(x, w)
            d = Add(c, shortcut)
            e = Relu(d)
            f = Conv<pads = [1, 1, 1, 1]>(e, v)
            g = Relu(f)
            h = Conv<pads = [1, 1, 1, 1]>(g, u)
            y = Add(h, g)
        }""",
        {"u": (256, 256, 3, 3), "v": (256, 256, 3, 3), "w": (256, 256, 1, 1)},
        feeds=({}, {}),
    ),
)

CONVOLUTION_OF_ONE_PIXEL = Fault(
    "convolution_of_one_pixel",
    network="a dynamic convolution that gives one pixel or a line, with a wider kernel",
    symptom="wrong values, in some runs",
    remedy="only the taps that meet data are kept, and a row becomes a column",
    reproducer=Reproducer(
        """(float[n, 128, 1, 1] x) => (y) {
            a = Conv<pads = [2, 2, 2, 2]>(x, v, bias)
            b = Relu(a)
            c = Conv<pads = [2, 2, 2, 2]>(b, w, bias)
            y = Relu(c)
        }""",
        {"v": (128, 128, 5, 5), "w": (128, 128, 5, 5), "bias": (128,)},
        [{"x": (n, 128, 1, 1)} for n in (1, 3, 16, 8, 2, 5, 4)],
    ),
)

KERNEL_OF_ONE_PIXEL = Fault(
    "kernel_of_one_pixel",
    network="a dynamic convolution of images, whose first run gives one pixel of one sample",
    symptom="that kernel serves larger shapes too, and adds the bias to their first pixel alone",
    remedy="in just those runs, the batch gets a spare sample",
    reproducer=Reproducer(
        "(float[n, 32, h, w] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, v, b) }",
        {"v": (32, 32, 3, 3), "b": (32,)},
        [{"x": (1, 32, 1, 1)}, {"x": (2, 32, 6, 5)}],
    ),
)

MIXED_DEPTHWISE_KERNELS = Fault(
    "mixed_depthwise_kernels",
    network="dynamic FP32 depthwise convolutions of as many channels, with two sizes of kernel",
    symptom="from the second shape on, one gets the kernel made for the other",
    remedy="zero channels set them apart",
    reproducer=Reproducer(
        """(float[n, 32, h, w] x) => (y) {
            a = Conv<group = 32, pads = [1, 1, 1, 1]>(x, u, b)
            y = Conv<group = 32, pads = [2, 2, 2, 2]>(a, v, b)
        }""",
        {"u": (32, 1, 3, 3), "v": (32, 1, 5, 5), "b": (32,)},
        [{"x": (1, 32, 16, 16)}, {"x": (2, 32, 24, 20)}],
    ),
)

CONV1D_BIAS = Fault(
    "conv1d_bias",
    network="a 1-D convolution plus a number, or times a number and then scaled again",
    symptom="no build",
    remedy="that is done with the convolution's fourth axis put back",
    reproducer=Reproducer(
        """(float[n, 16, t] x) => (y) <float half = {0.5}> {
            c = Conv(x, w)
            y = Add(c, half)
        }""",
        {"w": (16, 16, 5)},
        [{"x": (1, 16, 9)}, {"x": (2, 16, 30)}],
    ),
    in_builder=True,
)


UNEVEN_SAME_PADDING = Fault(
    "uneven_same_padding",
    network="a static 1-D convolution of few channels that keeps its length by uneven padding",
    symptom="it is padded evenly, so a causal convolution looks ahead",
    remedy="the wider padding on both sides, and then a slice",
    reproducer=Reproducer(
        """(float[1, 2, 16] x) => (y) {
            y = Conv<pads = [2, 0]>(x, w)
        }""",
        {"w": (1, 2, 3)},
    ),
)

DYNAMIC_SAME_PADDING = Fault(
    "dynamic_same_padding",
    network="a 1-D convolution of few channels that keeps its dynamic length",
    symptom="the kernels made for a shape give wrong values",
    remedy="wider padding on both sides, and then a slice",
    reproducer=Reproducer(
        """(float[1, 1, t] x) => (y) {
            y = Conv<pads = [1, 1]>(x, w)
        }""",
        {"w": (16, 1, 3)},
        [{"x": (1, 1, length)} for length in (16, 22, 19, 64)],
    ),
)

OVERPADDED_LINE = Fault(
    "overpadded_line",
    network="a dynamic 1-D convolution or pool with a stride, and as much padding as it has taps",
    symptom="no build, if the result has one length over the whole range",
    remedy="the padding is spelled out",
    reproducer=Reproducer(
        """(float[n, 4, t] x) => (y) {
            y = MaxPool<kernel_shape = [4], pads = [2, 2], strides = [4]>(x)
        }""",
        feeds=[{"x": (1, 4, 8)}, {"x": (7, 4, 10)}],
    ),
    in_builder=True,
)

WIDE_STRIDE = Fault(
    "wide_stride",
    network="a convolution of more than 3 channels with a stride over 8",
    symptom="wrong values",
    remedy="the taps along that axis become channels",
    reproducer=Reproducer(
        """(float[8, 16, 224, 224] x) => (y) {
            y = Conv<strides = [16, 16]>(x, w)
        }""",
        {"w": (64, 16, 3, 3)},
    ),
)

NARROW_GROUPS = Fault(
    "narrow_groups",
    network="a dynamic 2-D convolution in groups of 2 to 8 channels and more than 4 maps",
    symptom="after a run at one shape, wrong values or a crash at the next",
    remedy="each group gets zero channels, up to 16",
    reproducer=Reproducer(
        """(float[n, 128, 23, 18] x) => (y) {
            y = Conv<group = 16, pads = [1, 1, 1, 1]>(x, w)
        }""",
        {"w": (128, 8, 3, 3)},
        [{"x": (n, 128, 23, 18)} for n in (2, 4)],
        faulty_forms={"convolution": "layer"},
    ),
)
