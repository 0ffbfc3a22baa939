version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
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
    depguard:
      # Imports go down the levels of docs/architecture.md, and never across one.
      # Each rule denies all of partition and topic, and then allows what lies below.
      rules:
        below-partition:
          list-mode: lax
          files: ["**/{log,index,segment,retention,tier}/**", "${config-path}/internal/**", "!**/testkit/**", "!**/internal/command/**", "!$test"]
          deny: &upward
            - {pkg: github.com/seglog/seglog/partition, desc: imports must go down the levels}
            - {pkg: github.com/seglog/seglog/topic, desc: imports must go down the levels}
        level-1:
          list-mode: lax
          files: ["**/partition/internal/{meta,coldread,ctxmutex}/*", "!$test"]
          deny: *upward
        level-2:
          list-mode: lax
          files: ["**/partition/internal/{snapshot,budget}/*", "!$test"]
          deny: *upward
          allow:
            - github.com/seglog/seglog/partition/internal/meta
            - github.com/seglog/seglog/partition/internal/coldread
            - github.com/seglog/seglog/partition/internal/ctxmutex
        level-3:
          list-mode: lax
          files: ["**/partition/internal/{scan,expiry,quarantine}/*", "!$test"]
          deny: *upward
          allow:
            - github.com/seglog/seglog/partition/internal/meta
            - github.com/seglog/seglog/partition/internal/coldread
            - github.com/seglog/seglog/partition/internal/ctxmutex
            - github.com/seglog/seglog/partition/internal/snapshot
            - github.com/seglog/seglog/partition/internal/budget
        level-4:
          list-mode: lax
          files: ["**/partition/internal/{engine,read,watch}/*", "!$test"]
          deny: *upward
          allow:
            - github.com/seglog/seglog/partition/internal/meta
            - github.com/seglog/seglog/partition/internal/coldread
            - github.com/seglog/seglog/partition/internal/ctxmutex
            - github.com/seglog/seglog/partition/internal/snapshot
            - github.com/seglog/seglog/partition/internal/budget
            - github.com/seglog/seglog/partition/internal/scan
            - github.com/seglog/seglog/partition/internal/expiry
            - github.com/seglog/seglog/partition/internal/quarantine
        level-5:
          list-mode: lax
          files: ["**/partition/internal/{tiering,backup,compaction,keyindex}/*", "!$test"]
          deny: *upward
          allow:
            - github.com/seglog/seglog/partition/internal/meta
            - github.com/seglog/seglog/partition/internal/coldread
            - github.com/seglog/seglog/partition/internal/ctxmutex
            - github.com/seglog/seglog/partition/internal/snapshot
            - github.com/seglog/seglog/partition/internal/budget
            - github.com/seglog/seglog/partition/internal/scan
            - github.com/seglog/seglog/partition/internal/expiry
            - github.com/seglog/seglog/partition/internal/quarantine
            - github.com/seglog/seglog/partition/internal/engine
            - github.com/seglog/seglog/partition/internal/read
            - github.com/seglog/seglog/partition/internal/watch
        level-6:
          list-mode: lax
          files: ["**/partition/internal/repair/*", "!$test"]
          deny: *upward
          allow:
            - github.com/seglog/seglog/partition/internal/
    errcheck:
      # Closing what was only read can lose nothing. Writers check their Close.
      exclude-functions:
        - (io.Closer).Close
        - (net.Conn).Close
        - (net.Listener).Close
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
      # The engine names the embedded part that a call goes to, as each part has its own lock.
      - path: ^partition/internal/engine/
        linters: [staticcheck]
        text: QF1008
      - path: ^examples/
        linters: [errcheck]
        source: fmt\.Fprint

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
