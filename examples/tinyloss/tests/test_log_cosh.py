import math

import pytest
import torch
from tinyloss import log_cosh


@pytest.mark.parametrize("device", ["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
@pytest.mark.parametrize(("error", "expected"), [(0.5, math.log(math.cosh(0.5))), (200.0, 200 - math.log(2))])
def test_small_and_large_errors(device, error, expected):
    target = torch.zeros(3, device=device)
    assert log_cosh(target + error, target).item() == pytest.approx(expected, rel=1e-5)
