version: v2
modules:
  - path: proto
lint:
  use: [BASIC]
breaking:
  use: [FILE]
