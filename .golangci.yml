version: "2"
run:
  build-tags: [kernel]
  timeout: 10m
linters:
  default: standard
  enable: [bodyclose, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, wastedassign]
  settings:
    errcheck:
      # Printing to a terminal, and closing what was only read, have no failure worth handling.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocritic:
      disabled-checks: [appendAssign]
    revive:
      rules:
        - {name: exported, arguments: [disableStutteringCheck]}
        - {name: package-comments}
        - {name: context-as-argument}
        - {name: error-return}
        - {name: unreachable-code}
  exclusions:
    rules:
      - {linters: [errcheck], source: '^\s*defer .*\.(Close|RemoveAll)\('}
formatters:
  enable: [gofmt]
