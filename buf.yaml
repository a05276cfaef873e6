version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
    breaking:
      use: [FILE]
  # Holds buf/validate/validate.proto, which `make generate` prints from the compiled descriptor.
  - path: .tools/proto
