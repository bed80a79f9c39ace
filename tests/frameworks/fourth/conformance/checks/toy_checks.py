from ..marks import check


@check("casts.toy-half", frameworks=("toy",))
def test_half(toy):
    """A half is a half."""
    assert toy.HALF == 0.5
