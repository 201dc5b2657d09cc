version: "2"

run:
  # The language version. The linter would otherwise take that of go.mod's toolchain, which is newer than its own.
  go: "1.26"
  build-tags: [chaos, docker, images, install, kubernetes, limits, live, mcp, notebook, s3, sdk, soak, systemd, tools, upgrade]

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
          files: ["**/pkg/guard/*.go", "**/pkg/process/*.go", "**/internal/common/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: only wire and common lie below}
        guest:
          list-mode: lax
          files: ["**/internal/guest/**", "**/cmd/guest/*.go", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/guest
            - github.com/sandyard-project/sandyard/internal/image/layer # the confined unpacker
            - github.com/sandyard-project/sandyard/pkg/process
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: the guest lies below providers}
            - {pkg: github.com/nats-io, desc: the guest stays small}
        fleet:
          list-mode: lax
          files: ["**/internal/fleet/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/deploy
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/fleet
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/providers$ # the contract, whose layers it stores
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: the fleet lies below agents and workers}
        image:
          list-mode: lax
          files: ["**/internal/image/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/image
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: images lie below providers}
        providers:
          list-mode: lax
          files: ["**/pkg/providers/**", "!**/providertest/**", "!**/hosttest/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/guest
            - github.com/sandyard-project/sandyard/internal/image
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/process
            - github.com/sandyard-project/sandyard/pkg/providers
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: providers lie below the worker}
        client:
          list-mode: lax
          files: ["**/pkg/client/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/fleet
            - github.com/sandyard-project/sandyard/pkg/client/internal
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/process
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: the client lies below all that agents run}
        agent:
          list-mode: lax
          files: ["**/internal/agent/**", "**/pkg/client/**", "**/cmd/submit/*.go", "**/cmd/gateway/*.go", "**/internal/fleet/localfleet/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/worker, desc: submit starts in milliseconds}
            - {pkg: github.com/sandyard-project/sandyard/internal/operator, desc: submit starts in milliseconds}
            - {pkg: github.com/sandyard-project/sandyard/pkg/worker, desc: submit starts in milliseconds}
            - {pkg: github.com/sandyard-project/sandyard/pkg/providers, desc: submit starts in milliseconds}
            - {pkg: github.com/nats-io/nats-server, desc: submit starts in milliseconds}
        agent-api:
          list-mode: lax
          files: ["**/internal/agent/api/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/agent/gateway, desc: the surfaces stand on api}
            - {pkg: github.com/sandyard-project/sandyard/internal/agent/mcp, desc: the surfaces stand on api}
        worker:
          list-mode: lax
          files: ["**/internal/worker/**", "!**/internal/worker/command/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/agent, desc: the worker stands beside agents and operators}
            - {pkg: github.com/sandyard-project/sandyard/internal/operator, desc: the worker stands beside agents and operators}
            - {pkg: github.com/sandyard-project/sandyard/pkg/client, desc: the worker stands beside agents and operators}
        worker-foundations:
          list-mode: lax
          files: ["**/internal/worker/{config,diskspace,egress,event,extension,scopelock}/**", "!$test"]
          allow:
            - github.com/sandyard-project/sandyard/internal/common
            - github.com/sandyard-project/sandyard/internal/fleet/recode
            - github.com/sandyard-project/sandyard/internal/worker/egress
            - github.com/sandyard-project/sandyard/pkg/guard
            - github.com/sandyard-project/sandyard/pkg/providers$
            - github.com/sandyard-project/sandyard/pkg/wire
          deny:
            - {pkg: github.com/sandyard-project/sandyard, desc: these know nothing of sessions}
        worker-resources:
          list-mode: lax
          files: ["**/internal/worker/{admission,capacity,jobio,pool,profile,report,sandbox,schedule,sweep}/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/worker/job$, desc: jobs stand on these}
            - {pkg: github.com/sandyard-project/sandyard/internal/worker/op$, desc: jobs stand on these}
            - {pkg: github.com/sandyard-project/sandyard/internal/worker/session, desc: jobs stand on these}
        worker-jobs:
          list-mode: lax
          files: ["**/internal/worker/{job,op}/*.go", "!$test"]
          deny:
            - {pkg: github.com/sandyard-project/sandyard/internal/worker/session, desc: only the claim loop calls an operation}
        nats:
          list-mode: lax
          files: ["**/*.go", "!**/internal/fleet/queue/*.go", "!**/internal/testing/**", "!**/test/**", "!$test"]
          deny:
            - {pkg: github.com/nats-io/nats.go, desc: only internal/fleet/queue knows streams and subjects}
        docker:
          list-mode: lax
          files: ["**/*.go", "!**/pkg/providers/docker/**", "!**/test/**", "!$test"]
          allow: [github.com/moby/buildkit/frontend, github.com/moby/go-archive, github.com/moby/patternmatcher, github.com/moby/sys] # these know no engine
          deny:
            - {pkg: github.com/docker/, desc: a vendor's types stay inside its provider}
            - {pkg: github.com/moby/, desc: a vendor's types stay inside its provider}
            - {pkg: github.com/containerd/, desc: a vendor's types stay inside its provider}
        aws:
          list-mode: lax
          files: ["**/*.go", "!**/pkg/providers/ec2ssm/**", "!**/snapshot/bucket/**", "!**/test/**", "!$test"]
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
