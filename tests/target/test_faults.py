"""Each entry of the catalogue, with its remedy on and off."""

from dataclasses import replace

import pytest

from benchmarks import fault_table
from benchmarks.faults import RIGHT, attempt, lower_reproducer, outcomes, without_remedy
from onnx2trt_layers.inspection.layers import inspect_network
from onnx2trt_layers.network.attempt import Attempt
from onnx2trt_layers.network.settings import Settings
from onnx2trt_layers.target import faults
from onnx2trt_layers.target.faults import CATALOGUE
from onnx2trt_layers.target.faults.entry import Reproducer
from tests.support.harness import target


def each_fault(wanted=lambda fault: True):
    chosen = list(filter(wanted, CATALOGUE.values()))
    return pytest.mark.parametrize("fault", chosen, ids=lambda fault: fault.name)


def layers_with(fault, target):
    lowered = lower_reproducer(fault.reproducer, target, Attempt())
    engines = getattr(lowered, "engines", {0: lowered}).values()
    return [
        (layer.kind, layer.inputs, layer.outputs, layer.attributes)
        for engine in engines
        for node in inspect_network(engine)
        for layer in node.layers
    ]


def assert_it_shows(fault):
    if not target.name.startswith(fault.found_in):
        pytest.skip(f"it was found in {fault.found_in}")
    tries = (outcomes([(fault.name, False)])[0] for _ in range(4))  # Some show only at times.
    outcome = next((outcome for outcome in tries if outcome != RIGHT), RIGHT)
    assert outcome not in (RIGHT, "wrong replay"), "the entry is stale"


@each_fault()
def test_with_its_remedy_the_reproducer_is_right(fault):
    assert attempt(fault.reproducer, target) == RIGHT


@each_fault(lambda fault: fault is not faults.LAYERS_NEAR_CONDITIONAL)  # It acts after a build.
def test_the_remedy_is_in_the_network(fault):
    assert layers_with(fault, target) == layers_with(fault, target)
    assert layers_with(fault, target) != layers_with(fault, without_remedy(fault))


@each_fault(lambda fault: fault.in_builder and not fault.not_shown)
def test_without_its_remedy_the_build_fails(fault):
    assert_it_shows(fault)


@pytest.mark.gpu
@each_fault(lambda fault: not fault.in_builder and not fault.not_shown)
def test_without_its_remedy_the_engine_fails(fault):
    assert_it_shows(fault)


def test_a_projection_on_rows_gets_its_barrier_too():
    graph = faults.TRANSPOSED_PROJECTION.reproducer
    attempt = Attempt(Settings("bf16", forms={"matrix product": "rows"}))
    lowered = lower_reproducer(graph, target, attempt)
    assert {pick.form for pick in lowered.picks if pick.choice == "matrix product"} == {"rows"}
    assert lowered.net.facts.barriers


def test_a_remedy_is_off_only_where_the_fault_is_known_to_be_absent():
    release = ".".join(target.name.split(".")[:2])
    assert not target.has(replace(faults.MERGED_ELUS, absent_from=(release,)))
    assert target.has(replace(faults.MERGED_ELUS, absent_from=(release[:-1], "TensorRT 9")))


def test_the_page_is_current():
    assert fault_table.PAGE.read_text() == fault_table.page(), "run `make docs`"


def test_a_volume_does_without_the_missing_kernel_after_a_convolution_too():
    def kinds(sides):
        text = f"""(float[2, 32, {", ".join(map(str, sides))}] x) => (y) {{
            c = Conv(x, w)
            y = GroupNormalization<num_groups = 8>(c, s, b)
        }}"""
        weights = {"w": (32, 32, *[3] * len(sides)), "s": (8,), "b": (8,)}
        fault = replace(
            faults.MISSING_GROUP_KERNEL, name="case", reproducer=Reproducer(text, weights)
        )
        return {kind.lower() for kind, *_ in layers_with(fault, target)}

    assert "normalization" in kinds((8, 8))
    assert "normalization" not in kinds((8, 8, 8))


@pytest.mark.parametrize(("groups", "has_layer"), [(48, False), (32, True)])
def test_a_line_in_groups_does_without_the_faulty_kernel_too(groups, has_layer):
    text = f"""(float[1, 96, 4000] x) => (y) <int64[3] flat = {{1, {groups}, -1}}> {{
        r = Reshape(x, flat) i = InstanceNormalization(r, s, s) h = Shape(x) y = Reshape(i, h)
    }}"""
    reproducer = Reproducer(text, {"s": (groups,)})
    fault = replace(faults.GROUP_KERNEL, name="case", reproducer=reproducer)
    assert ("normalization" in {x.lower() for x, *_ in layers_with(fault, target)}) == has_layer
    assert attempt(reproducer, target) == RIGHT
