version: "2"
run:
  timeout: 20m
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gosec
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    gosec:
      excludes:
        - G104 # errcheck reports unchecked errors
        - G115 # sizes and slots are bounded where they are parsed
        - G204 # the refresher, the reactor and tests start programs by design
        - G304 # commands open the files that their user names
    misspell:
      ignore-rules: [cancelled, mosquitto]
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gosec]
formatters:
  enable: [gofmt]
