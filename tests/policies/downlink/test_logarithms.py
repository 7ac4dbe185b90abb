import numpy as np
import pytest

from slotwise_runtime.policies.downlink.logarithms import apply_asinh, apply_log


@pytest.mark.parametrize(
    ("apply", "reference", "inputs"),
    [
        (apply_log, np.log, np.geomspace(1e-30, 1e30, 10_001)),
        (apply_asinh, np.arcsinh, np.sinh(np.linspace(-40, 40, 10_001))),
    ],
)
def test_agrees_with_numpy(apply, reference, inputs):
    values = inputs.astype(np.float32)
    apply(values)
    np.testing.assert_allclose(values, reference(inputs), rtol=2e-7, atol=3e-7)
