# yaml-language-server: $schema=../docs/matrix.schema.json
# The whole field: the newest patch of every minor release, alone and in pairs, on each Python that has their wheels.
grids:
  - python: ">=3.8"
    torch: [">=2.0", none]
    tensorflow: [">=2.14", none]
