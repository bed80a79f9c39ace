"""What a row's image is, whether an engine or Apptainer runs it."""

# In a running container.
SCRATCH = "/tmp/gpumatrix-work"
FILES = "/tmp/gpumatrix-files"
BYTECODE = "/tmp/gpumatrix-bytecode"
