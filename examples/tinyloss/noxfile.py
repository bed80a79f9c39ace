"""`nox -s matrix` runs every row of matrix.yaml, and `nox -l` lists them."""

from gpumatrix.sessions import add_sessions

add_sessions("matrix.yaml")
