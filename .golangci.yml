version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - predeclared
    - revive
    - testifylint
    - unconvert
    - usetesting
    - wastedassign
  settings:
    errcheck:
      # Closing what was only read can lose nothing. Writers check their Close.
      exclude-functions:
        - (io.Closer).Close
        - (*os.File).Close
        - (*os.Root).Close
        - (*github.com/seglog/seglog/log.File).Close
    forbidigo:
      # The library never prints or exits.
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|os\.Exit)$
    predeclared:
      qualified-name: false
  exclusions:
    rules:
      - path: ^(\.ci|cmd|examples|bench)/|_test\.go$
        linters: [forbidigo]
      - path: ^examples/
        linters: [errcheck]
        source: fmt\.Fprint

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
