# yaml-language-server: $schema=../docs/matrix.schema.json
# The whole field: the newest patch of every minor release, alone and in pairs, on each Python that has their wheels.
grids:
  - python: ">=3.8"
    torch: [">=2.0", none]
    tensorflow: [">=2.14", none]
  # JAX 0.12.2 is on the index without its plug-ins.
  - python: ">=3.10"
    jax: ">=0.4.38,!=0.12.2"
  # JAX's other plug-in.
  - python: ">=3.11"
    jax: ">=0.7.2,!=0.12.2"
    cuda: 13
  # To keep the package small, JAX's pairs are for two Pythons only.
  - python: [3.11, 3.12]
    jax: ">=0.4.38,!=0.12.2"
    torch: ">=2.0"
  - python: [3.11, 3.12]
    jax: ">=0.4.38,!=0.12.2"
    tensorflow: ">=2.14"
