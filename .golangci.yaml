version: "2"

run:
  build-tags: [chaos, docker, install, kubernetes, limits, live, mcp, sdk, soak, tools, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
    - zerologlint
  settings:
    errcheck:
      # Closing what was only read, and writing to a terminal, leave nothing to do on failure.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*os.File).Close
        - (*os.Root).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    # A default does not count, so that a new mode cannot fall into another's setting.
    exhaustive:
      ignore-enum-types: '^(syscall|io/fs|github\.com/goccy/go-yaml/token)\.'
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down; docs/architecture.md has the layers.
    depguard:
      rules:
        wire:
          list-mode: lax
          files: ["**/pkg/wire/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: wire is the lowest layer}
        no-io:
          list-mode: lax
          files: ["**/pkg/wire/*.go", "**/pkg/guard/*.go", "!$test"]
          deny:
            - {pkg: os, desc: wire and guard do no I/O}
            - {pkg: net$, desc: wire and guard do no I/O}
            - {pkg: net/http, desc: wire and guard do no I/O}
            - {pkg: github.com/rs/zerolog, desc: wire and guard do no I/O}
        foundations:
          list-mode: lax
          files: ["**/pkg/guard/*.go", "**/pkg/process/*.go", "**/internal/common/archive/*.go", "**/internal/fleet/audit/*.go", "**/internal/common/diskusage/*.go", "!$test"]
          allow: [github.com/sandyard-project/sandyard/pkg/wire]
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: only wire lies below}
        guest:
          list-mode: lax
          files: ["**/internal/guest/**", "**/cmd/guest/*.go", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common/archive
            - github.com/sandyard-project/sandyard/internal/common/diskusage
            - github.com/sandyard-project/sandyard/internal/guest
            - github.com/sandyard-project/sandyard/pkg/process
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: the guest lies below providers}
            - {pkg: github.com/nats-io, desc: the guest stays small}
        queue:
          list-mode: lax
          files: ["**/internal/fleet/queue/*.go", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/fleet/creds
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: peers do not import each other}
        config:
          list-mode: lax
          files: ["**/internal/worker/config/*.go", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common/duration
            - github.com/sandyard-project/sandyard/internal/common/textfile
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: peers do not import each other}
        egress:
          list-mode: lax
          files: ["**/internal/worker/egress/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/worker/egress
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: peers do not import each other}
        extension:
          list-mode: lax
          files: ["**/internal/worker/extension/*.go", "!$test"]
          allow: [github.com/sandyard-project/sandyard/pkg/wire]
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: the worker hands it its store and its dialer}
        providers:
          list-mode: lax
          files: ["**/pkg/providers/**", "!**/providertest/**", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/worker/config, desc: peers do not import each other}
            - {pkg: github.com/sandyard-project/sandyard/internal/fleet/queue, desc: peers do not import each other}
            - {pkg: github.com/sandyard-project/sandyard/pkg/client, desc: imports point down}
            - {pkg: github.com/sandyard-project/sandyard/pkg/worker, desc: imports point down}
        agent-side:
          list-mode: lax
          files: ["**/pkg/client/*.go", "**/cmd/submit/*.go", "**/cmd/gateway/*.go", "**/internal/agent/gateway/*.go", "**/internal/agent/mcp/*.go", "**/internal/fleet/localfleet/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/pkg/worker, desc: submit starts in milliseconds}
            - {pkg: github.com/sandyard-project/sandyard/pkg/providers, desc: submit starts in milliseconds}
            - {pkg: github.com/nats-io/nats-server, desc: submit starts in milliseconds}
        nats:
          list-mode: lax
          files: ["**/*.go", "!**/internal/fleet/queue/*.go", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/nats-io/nats.go, desc: only internal/fleet/queue knows streams and subjects}
        docker:
          list-mode: lax
          files: ["**/*.go", "!**/pkg/providers/docker/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/docker/, desc: a vendor's types stay inside its provider}
            - {pkg: github.com/moby/, desc: a vendor's types stay inside its provider}
            - {pkg: github.com/containerd/, desc: a vendor's types stay inside its provider}
        aws:
          list-mode: lax
          files: ["**/*.go", "!**/pkg/providers/ec2ssm/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/aws/, desc: a vendor's types stay inside its provider}
        kubernetes:
          list-mode: lax
          files: ["**/*.go", "!**/pkg/providers/kubernetes/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: k8s.io/, desc: a vendor's types stay inside its provider}
            - {pkg: sigs.k8s.io/, desc: a vendor's types stay inside its provider}
  exclusions:
    rules:
      # A test's clean-up has nobody to report to.
      - {path: '_test\.go|/providertest/|^test/', linters: [errcheck], text: 'Close'}
      - {path: '_test\.go', linters: [bodyclose]}
      # Kong reads each of a command's examples.
      - {path: '^cmd/', linters: [staticcheck], text: 'duplicate struct tag "example"'}

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sandyard-project/sandyard]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
