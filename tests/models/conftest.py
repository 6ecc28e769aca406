import jax
import pytest


@pytest.fixture(autouse=True)
def full_precision():
    """Accelerators round float32 products unless asked not to."""
    with jax.default_matmul_precision("highest"):
        yield
