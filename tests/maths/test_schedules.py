import pytest

from rlref.maths.schedules import anneal, crossed


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("linear", [1, 0.505, 0.01, 0.01]), ("exponential", [1, 0.1, 0.01, 0.01])],
)
def test_a_schedule_falls_to_its_floor_and_stays(shape, expected):
    assert [anneal(1, 0.01, s, 100, shape) for s in (0, 50, 100, 9999)] == pytest.approx(expected)


@pytest.mark.parametrize("stride", [1, 4, 10])
def test_no_interval_is_skipped_whatever_the_stride(stride):
    assert sum(crossed(501, step, step + stride) for step in range(0, 5020, stride)) == 10
