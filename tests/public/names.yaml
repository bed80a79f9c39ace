# Rows of every kind that gets a derived name. Changing this file changes what the releases are compared on.
rows:
  - {torch: 2.8.0}
  - {torch: 2.8.0, packages: [numpy<2]}
  - {torch: 2.8.0, overrides: [sympy==1.13.1]}
  - {torch: 2.8.0, env: {B: "2", A: "1"}}
  - {torch: 2.8.0, base_image: "debian:12"}
  - {torch: 2.8.0+cpu}
  - {torch: 2.8.0+cu126}
  - {torch: 2.8.0, cuda: 12.6}
  - {torch: 2.8.0+cu126, cuda: 12.8}
  - {torch: 2.8.0+cpu, packages: [six, attrs]}
  - {tensorflow: 2.20, python: 3.10, tags: [nightly]}
  - {torch: 2.5.1, tensorflow: 2.18, cuda: 12.5, cudnn: 9.10, expect: broken, tags: [weekly]}
  - {torch: 2.5.1, tensorflow: 2.18, cuda: 12.5, cudnn: 9.10, packages: [numba]}
  - {pytorch: v2.4.x, tf: 2.17, py: py312, CUDA: cu121}
grids:
  - torch: [2.9, 2.10]
    tensorflow: [2.20, none]
    exclude: [{torch: 2.9, tensorflow: 2.20}]
  - name: wide
    python: [3.11, 3.12]
    torch: [2.6, 2.7.1+cu118]
  - name: lone
    tensorflow: [2.19]
