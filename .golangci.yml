version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    # The direction of imports; docs/architecture.md explains it.
    depguard:
      rules:
        api:
          files: ["**/internal/api/**", "!$test"]
          deny:
            - {pkg: holdfast, desc: "api imports nothing of ours"}
        core:
          files: ["$all", "!$test", "!**/cmd/**", "!**/e2e/**", "!**/runtime/**", "!**/internal/cli/**", "!**/internal/admin/**"]
          deny:
            - {pkg: holdfast/internal/admin, desc: "the core knows nothing of HTTP; use internal/api"}
            - {pkg: holdfast/runtime, desc: "runtime builds the parts, and they do not call back"}
        terminal:
          files: ["$all", "!$test", "!**/cmd/**", "!**/e2e/**", "!**/internal/cli/**"]
          deny:
            - {pkg: holdfast/internal/cli, desc: "only commands know of a terminal"}
            - {pkg: golang.org/x/term, desc: "only commands know of a terminal"}
        http:
          files: ["**/durability/**", "**/outbox/**", "**/ledger/**", "**/lease/**", "**/router/**", "**/internal/dispatch/**",
                  "**/internal/archive/**", "**/internal/upstream/*.go", "**/internal/upstream/machine/**", "**/internal/broker/*.go", "!$test"]
          deny:
            - {pkg: net/http, desc: "return an api.Error; only admin knows of HTTP statuses"}
        foundation:
          files: ["**/durability/**", "**/outbox/**", "**/ledger/**", "**/lease/**", "**/router/**", "**/internal/mqtt/**", "**/internal/files/**", "!$test"]
          deny:
            - {pkg: holdfast/internal/broker, desc: "the parts import these packages, not the reverse"}
            - {pkg: holdfast/internal/config, desc: "the parts import these packages, not the reverse"}
            - {pkg: holdfast/internal/dispatch, desc: "the parts import these packages, not the reverse"}
            - {pkg: holdfast/internal/upstream, desc: "the parts import these packages, not the reverse"}
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
