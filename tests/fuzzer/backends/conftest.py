import pytest


@pytest.fixture(scope="module", autouse=True)
def inductor_cache(pytestconfig):
    """Keep the kernels of these tests apart from those of the user's other programs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(pytestconfig.cache.mkdir("inductor")))
        yield
