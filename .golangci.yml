version: "2"

run:
  build-tags: [nobadger, nomysql, nopgx, install]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      # Cleanup functions run after t.Context is cancelled, and need context.Background.
      context-background: false
  exclusions:
    presets: [std-error-handling]
    rules:
      # Handlers and callbacks have fixed signatures, and a named parameter reads better than a blank.
      - linters: [revive]
        text: "^unused-parameter"
      - linters: [revive]
        text: "^exported: exported (method|const) .* should have comment"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
