version: "2"

run:
  build-tags: [long, guest, manual]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # What works on records must run anywhere, with no kernel and no root.
        one-way-flow:
          files:
            - "**/record/**"
            - "**/phase/**"
            - "**/diagnose/**"
            - "**/exporter/**"
          deny:
            - pkg: github.com/memphase/memphase/bpf
              desc: data flows from bpf to the records, never back
            - pkg: github.com/memphase/memphase/tracer
              desc: data flows from the tracer to the records, never back
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/memphase/memphase]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
