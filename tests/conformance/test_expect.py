import pytest

from gpumatrix.conformance.support.conversions import to_bfloat16
from gpumatrix.conformance.support.expect import expect_close, expect_raises


@pytest.mark.parametrize("actual", [[[1.0, 2.01]], [[1.0, float("nan")]], [1.0, 2.0], [[1.0]]])
def test_expect_close_refuses_wrong_values_and_shapes(actual):
    with pytest.raises(AssertionError, match=r"f\(x\).*: got .*, expected "):
        expect_close("f(x)", actual, [[1.0, 2.0]])


def test_the_tolerance_follows_the_precision():
    expect_close("f(x)", [1.02], [1.0], "bfloat16")
    with pytest.raises(AssertionError, match="float16"):
        expect_close("f(x)", [1.02], [1.0], "float16")


def test_expect_raises_wants_the_right_message():
    with pytest.raises(AssertionError, match="ValueError mentioning 'memory'"):
        expect_raises("int('x')", lambda: int("x"), ValueError, "memory")


@pytest.mark.parametrize(("value", "rounded"), [(257.0, 256.0), (259.0, 260.0), (-0.1, -0.10009765625)])
def test_bfloat16_rounds_to_nearest_even(value, rounded):
    assert to_bfloat16(value) == rounded
