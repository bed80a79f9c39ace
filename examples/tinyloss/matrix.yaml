project:
  path: .
  extras: [test]
  tests: [tests]

rows:
  - name: oldest
    torch: 2.0.1
    packages: [numpy<2]
  - name: newest
    torch: 2.16.0
