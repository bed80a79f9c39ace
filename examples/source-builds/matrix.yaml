# yaml-language-server: $schema=../../docs/matrix.schema.json
# Five packages with CUDA code and no wheels. From the repository's root:
#   gpumatrix run --matrix examples/source-builds/matrix.yaml
# The first run compiles them for this machine's GPUs, and later runs take the wheels from the cache.
rows:
  - name: five-extensions
    torch: 2.8.0
    nvcc: 12.8
    gcc: 13
    packages:
      - chamferdist==1.0.3
      - diso==0.1.4
      - spatial-correlation-sampler==0.5.0
      - torch-discounted-cumsum==1.1.0
      - torchsort==0.1.10
