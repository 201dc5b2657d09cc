# A Sandyard worker for coding agents: shell commands, and code in every
# language that this host has. Sandboxes can install Python and Node packages
# and download from GitHub, and nothing else.
#
# Every key is optional. `worker check --print` shows the configuration in effect.

default_profile: default

worker:
  timeout_ceiling: 1h   # no profile may set a longer timeout
  concurrency: 32       # jobs running at once; more wait
  max_sandboxes: 256    # awake at once; the longest idle is stopped first

profiles:
  default:
    type: local         # Linux namespaces, with this host's /usr read-only
    scope: per_session  # one sandbox and one /workspace for each --session
    idle_timeout: 30m   # then its processes stop; its files are kept
    env:
      CI: "true"        # many tools then ask no questions

    # To share tools from outside /usr, put them on PATH and list them in fs_allow_read.
    # path: [/opt/toolchain/bin]

    policy:
      timeout: 10m      # for one job; a request can only lower it
      # fs_allow_read: [/opt/toolchain]

      package_install:  # remove it to deny installs
        ecosystems: [python, node]
        # These hold for dependencies too, and for installs typed in a shell.
        # min_age: 72h
        # deny: [left-pad]

      network_egress: allowlist
      network_allow: [registries, github]   # only for downloads; `worker check` prints their hosts

      # Left out, memory is limited to 4096 MB and pids to 1024.
      # A limit on cpu takes root or a delegated cgroup.
      # memory_mb: 8192
      # pids: 2048
      # cpu: 4
