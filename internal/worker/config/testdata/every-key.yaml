default_profile: default
worker:
  max_protocol: 2            # default: the newest
  timeout_ceiling: 1h        # a profile whose effective timeout is longer is refused
  concurrency: 32            # jobs running at once; more wait
  max_sandboxes: 256         # awake at once; the longest idle is stopped first
  memory_mb: 12288           # for all that are awake on this host
extensions: {enabled: false}
audit: {record: digest, retention: 720h}   # record: command keeps what was run; denials never do
profiles:
  default:
    type: docker             # local, subprocess, docker, kubernetes, e2b, daytona, ec2_ssm
    scope: per_session       # per_call, per_session, per_runtime
    idle_timeout: 15m        # stopped; files kept
    destroy_after: 720h      # unused this long: destroyed; default never
    env: {TZ: UTC}
    path: [/opt/venv/bin]    # put on PATH; with fs_allow_read, shares a host's tools
    environment: managed     # attached: someone else's container, pod or instance, named by attach_to
    identity: {mode: agent}  # user: the back end itself acts as the request's user (RBAC, IAM)
    policy:
      timeout: 2m
      background_timeout: 8h
      languages: [python, node]      # absent: all that the provider declares; []: commands only
      package_install:               # absent: denied
        ecosystems: [python, node]   # default [python]; also go, cargo
        timeout: 10m
        allow: []                    # package names or globs; empty: any
        deny: []
        min_age: 72h
      network_egress: deny           # deny, allowlist, allow
      network_allow: [registries, github, api.example.com, "*.example.org", "localhost:8443"]   # port 443 unless given
      network_allow_private: [127.0.0.1/32]   # private and loopback ranges that allowed names may resolve to
      credentials:
        - {host: api.example.com, header: Authorization, value_file: token.txt}         # exact host[:port]; or value_env
        - {host: git.example.com, basic_user: bot, value_file: git.txt, paths: [/team/repo.git/]}
      fs_allow_read: []              # host paths shown read-only (local)
      fs_allow_write: []
      cpu: 1
      memory_mb: 1024
      pids: 512
      disk_mb: 10240
      strict: true                   # refuse a limit that is set here and that the provider cannot enforce
    docker:                          # the block named by type: what the image can do
      image: sandyard-base
      language_runtimes: {python: [python3], node: [node]}
      package_installers: {python: [pip, install]}
      package_registries: {python: "https://mirror.example.com/simple"}
      package_rules: {python: [my-rule]}      # rules that a custom worker registered
egress:
  ca_file: corporate-ca.pem          # extra roots, for origins and for sandboxes
  upstream_proxy: http://proxy.example.com:3128
