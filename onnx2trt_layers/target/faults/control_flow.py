"""Faults in and around conditionals and loops."""

from onnx2trt_layers.target.faults.entry import Fault, Reproducer

SWAPPED_STATES = Fault(
    "swapped_states",
    network="loop states that swap",
    symptom="one is copied onto the other in place",
    remedy="a select between them",
    reproducer=Reproducer(
        """(float[2, 3] a, float[2, 3] b) => (y, z, all) <int64 trips = {3}> {
            y, z, all = Loop<body = body (int64 i, bool on, p, q) => (bool go, new_p, new_q, row) {
                go = Identity(on)
                new_p = Identity(q)
                new_q = Identity(p)
                row = Identity(p)
            }>(trips, , a, b)
        }""",
    ),
)

RECOMPUTED_STATE = Fault(
    "recomputed_state",
    network="a loop that slices a state's next value, or reduces a short axis of it",
    symptom="the state is overwritten, and its update is applied again",
    remedy="a barrier between them",
    reproducer=Reproducer(
        """(float[n, 3] x, bool start) => (y) <int64 trips = {2}, float most = {100}> {
            y = Loop<body = body (int64 i, bool on, state) => (bool go, twice) {
                twice = Add(state, state)
                sizes = Abs(twice)
                total = ReduceSum<keepdims = 0>(sizes)
                go = Less(total, most)
            }>(trips, start, x)
        }""",
        feeds=[{"x": (n, 3), "start": 1} for n in (2, 4, 1)],
    ),
)

RESHAPE_IN_CONDITIONAL = Fault(
    "reshape_in_conditional",
    network="an Expand or Reshape in a branch, to a dynamic shape that the other may not have",
    symptom="a crash",
    remedy="both branches and a select",
    reproducer=Reproducer(
        """(float[n, m] x, float[a, b] like, bool asked) => (y) {
            y = If(asked) <
                then_branch = yes () => (float[?, ?] p) { s = Shape(like) p = Reshape(x, s) },
                else_branch = no () => (float[?, ?] q) { q = Abs(x) }>
        }""",
        feeds=[{"x": (n, 3 + n), "like": (n, 3 + n), "asked": 1} for n in (1, 5)],
    ),
    in_builder=True,
)

SCALAR_TRIP_COUNTER = Fault(
    "scalar_trip_counter",
    network="a trip counter in a while loop",
    symptom="the loop ignores its limit",
    remedy="a vector of counters",
    reproducer=Reproducer(
        """(float[n, 3] x) => (y) <int64 most = {2}, bool yes = {1}, float limit = {100}> {
            y = Loop<body = body (int64 i, bool going, v) => (bool on, twice) {
                twice = Add(v, v)
                size = ReduceL1<keepdims = 0>(twice)
                on = Less(size, limit)
            }>(most, yes, x)
        }""",
        feeds=[{"x": (2, 3)}, {"x": (4, 3)}, {"x": (1, 3)}],
    ),
    not_shown=(
        "It was seen on an H200, and its cause is unknown. On an H100, counters of one, two "
        "and four elements all kept the limit."
    ),
)

TWO_TRIP_LIMITS = Fault(
    "two_trip_limits",
    network="a loop with both a count and a condition",
    symptom="no build",
    remedy="the count joins the condition",
    reproducer=Reproducer(
        """(float[n, 3] x, bool yes) => (y) <int64 most = {9}, float limit = {100}> {
            y = Loop<body = body (int64 i, bool going, v) => (bool on, twice) {
                twice = Add(v, v)
                size = ReduceL1<keepdims = 0>(twice)
                on = Less(size, limit)
            }>(most, yes, x)
        }""",
        feeds=[{"x": (2, 3), "yes": 1}, {"x": (4, 3), "yes": 0}],
    ),
    not_shown=(
        "The network that failed is not on record. Small loops build with both limits, and "
        "are right on an H100."
    ),
)

SELECT_OF_EQUAL_CONSTANTS = Fault(
    "select_of_equal_constants",
    network="a select between a constant and itself, where it enters an inner loop",
    symptom="no build",
    remedy="the side that is never taken is another constant",
    reproducer=Reproducer(
        """(float[4, 2, 3] x) => (y) <int64 trips = {2}, int64[1] axis = {1}> {
            y = Loop<body = body (int64 i, bool on, v) => (bool goes_on, next) {
                goes_on = Identity(on)
                steps = LSTM<hidden_size = 3>(v, w, r)
                next = Squeeze(steps, axis)
            }>(trips, , x)
        }""",
        {"w": (1, 12, 3), "r": (1, 12, 3)},
    ),
    in_builder=True,
)

SELECT_IN_SHAPE = Fault(
    "select_in_shape",
    network="a select layer in a shape that control flow uses",
    symptom="a crash",
    remedy="sizes are chosen by arithmetic",
    reproducer=Reproducer(
        """(float[n, m] x) => (y) <int64 one = {1}, int64 five = {5}> {
            sizes = Shape(x)
            width = Gather(sizes, one)
            short = Less(width, five)
            y = If<
                then_branch = a () => (wide) { wide = Concat<axis = 1>(x, x) },
                else_branch = b () => (turned) { turned = Transpose(x) }
            >(short)
        }""",
        feeds=[{"x": (2, 3)}, {"x": (2, 6)}, {"x": (3, 4)}],
    ),
    not_shown=(
        "The network that crashed is not on record. Such selects build before, in and after "
        "small branches and loops."
    ),
)

NESTED_CONDITIONAL = Fault(
    "nested_conditional",
    network="a conditional inside a branch or a loop",
    symptom="no build",
    remedy="both branches and a select",
    reproducer=Reproducer(
        """(float[n, 3] x, bool flag, bool inner) => (y) {
            y = If<
                then_branch = a () => (nested) {
                    square = Mul(x, x)
                    nested = If<
                        then_branch = b () => (p) { p = Mul(square, x) },
                        else_branch = c () => (q) { q = Relu(x) }
                    >(inner)
                },
                else_branch = d () => (r) { r = Tanh(x) }
            >(flag)
        }""",
        feeds=[{"x": (2, 3), "flag": 1}, {"x": (4, 3), "flag": 0}],
    ),
    in_builder=True,
)

LOOP_IN_CONDITIONAL = Fault(
    "loop_in_conditional",
    network="a loop inside a conditional",
    symptom="wrong values",
    remedy="both branches and a select",
    reproducer=Reproducer(
        """(float[4, 2, 3] x, bool flag) => (y) {
            y = If<
                then_branch = a () => (p) { p = LSTM<hidden_size = 3>(x, w, r) },
                else_branch = b () => (q) { m = Neg(x)  q = LSTM<hidden_size = 3>(m, w, r) }
            >(flag)
        }""",
        {"w": (1, 12, 3), "r": (1, 12, 3)},
        [{"flag": 0}, {"flag": 1}],
    ),
)

CONVOLUTION_IN_CONDITIONAL = Fault(
    "convolution_in_conditional",
    network="a convolution inside a conditional",
    symptom="no run",
    remedy="both branches and a select",
    reproducer=Reproducer(
        """(float[n, 8, 9] x, bool flag) => (y) {
            y = If<
                then_branch = a () => (p) { p = Conv(x, u) },
                else_branch = b () => (q) { q = Conv(x, v) }
            >(flag)
        }""",
        {"u": (8, 8, 3), "v": (8, 8, 3)},
        [{"x": (2, 8, 9), "flag": 1}, {"x": (4, 8, 9), "flag": 0}],
    ),
)

CONDITION_FEEDS_SHAPES = Fault(
    "condition_feeds_shapes",
    network="a conditional whose condition comes from an input that feeds shapes",
    symptom="no build",
    remedy="both branches and a select",
    reproducer=Reproducer(
        """(float[2, 3] x, int64 mode) => (y) <int64 two = {2}> {
            twice = Equal(mode, two)
            y = If<
                then_branch = a () => (p) { p = Concat<axis = 0>(x, x) },
                else_branch = b () => (q) { q = Neg(x) }
            >(twice)
        }""",
        feeds=[{"mode": 1}, {"mode": 2}],
    ),
    in_builder=True,
)

LAYERS_NEAR_CONDITIONAL = Fault(
    "layers_near_conditional",
    network="some layers that are only near a conditional",
    symptom="no build",
    remedy="if the build fails, the model is converted again with both branches",
    reproducer=Reproducer(
        """(float[3, 1, h, w] x, bool flag) => (y) <int64[2] rows = {12, 9}> {
            chosen = If<
                then_branch = a () => (p) { p = Relu(x) },
                else_branch = b () => (q) { q = Neg(x) }
            >(flag)
            turned = Transpose<perm = [0, 1, 3, 2]>(chosen)
            y = Resize<
                mode = "cubic", coordinate_transformation_mode = "align_corners", axes = [2, 3]
            >(turned, , , rows)
        }""",
        feeds=[{"x": (3, 1, 7, 10), "flag": 1}, {"x": (3, 1, 11, 6), "flag": 0}],
    ),
    in_builder=True,
)

RESIZE_AFTER_LOOP = Fault(
    "resize_after_loop",
    network="a dynamic resize layer after a loop",
    symptom="no build",
    remedy="gathers in place of the layer",
    reproducer=Reproducer(
        """(float[t, 1, 3] x) => (y) <int64[1] axis = {1}, float[3] scales = {1, 1, 2}> {
            steps = LSTM<hidden_size = 3>(x, w, r)
            rows = Squeeze(steps, axis)
            channels = Transpose<perm = [1, 2, 0]>(rows)
            y = Resize<mode = "linear">(channels, , scales)
        }""",
        {"w": (1, 12, 3), "r": (1, 12, 3)},
        [{"x": (4, 1, 3)}, {"x": (9, 1, 3)}],
    ),
    in_builder=True,
)

CUBIC_AFTER_CONDITIONAL = Fault(
    "cubic_after_conditional",
    network="a dynamic cubic resize layer after a conditional",
    symptom="no build",
    remedy="gathers in place of the layer",
    reproducer=Reproducer(
        """(float[3, 1, h, w] x, bool flag) => (y) <int64[4] sizes = {3, 1, 12, 9}> {
            chosen = If<
                then_branch = a () => (p) { p = Relu(x) },
                else_branch = b () => (q) { q = Neg(x) }
            >(flag)
            turned = Transpose<perm = [0, 1, 3, 2]>(chosen)
            y = Resize<mode = "cubic">(turned, , , sizes)
        }""",
        feeds=[{"x": (3, 1, 7, 10), "flag": 1}, {"x": (3, 1, 11, 6), "flag": 0}],
    ),
    in_builder=True,
)
