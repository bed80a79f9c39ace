"""The variables under which uv runs."""

import os

from gpumatrix.system import index_settings
from gpumatrix.system.cache import INDEX_METADATA, cache_root


def uv_environment(index: str | None = None) -> dict[str, str]:
    """`index` is the default index that a matrix file names."""
    env = {**os.environ, "UV_CACHE_DIR": str(cache_root() / INDEX_METADATA)}
    if bundle := index_settings.ca_bundle():
        env["SSL_CERT_FILE"] = bundle
    if address := index_settings.default_index(index):
        env["UV_DEFAULT_INDEX"] = address
    return env
