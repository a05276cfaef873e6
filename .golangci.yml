version: "2"
run:
  allow-serial-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errname, errorlint, gocritic, intrange, misspell, modernize, nilerr, noctx,
    nolintlint, revive, rowserrcheck, sqlclosecheck, unconvert, unparam, usestdlibvars, usetesting]
  settings:
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/toolsidecar/toolsidecar]
