import pytest

from splatwise.core.names import natural_key


@pytest.mark.parametrize(
    "names",
    [
        ["a (3).jpg", "a (29).jpg", "a (100).jpg", "b (1).jpg"],
        ["01.png", "1.png", "2.png", "10.png", "a.png"],
        ["day2/9.jpg", "day2/10.jpg", "day10/1.jpg"],
        ["", "9" * 5000, "²"],
    ],
)
def test_numbers_sort_by_value(names):
    backwards = names[::-1]
    assert sorted(backwards, key=natural_key) == names
