# A Sandyard worker for data analysis: Python code and shell commands, on files
# that the agent puts in its workspace. Sandboxes have no network.
#
# Every key is optional. `worker check --print` shows the configuration in effect.

default_profile: default

worker:
  timeout_ceiling: 1h   # no profile may set a longer timeout
  concurrency: 8        # jobs running at once; more wait
  max_sandboxes: 64     # awake at once; the longest idle is stopped first

profiles:
  default:
    type: local         # Linux namespaces, with this host's /usr read-only
    scope: per_session  # one sandbox and one /workspace for each --session
    idle_timeout: 15m   # then its processes stop; its files are kept
    env:
      TZ: UTC

    # To share a virtual environment, put it on PATH and list it in fs_allow_read.
    # With IPython in it, a context runs a notebook's magics.
    # path: [/opt/venv/bin]

    policy:
      timeout: 5m       # for one job; a request can only lower it
      # This gates `submit code`. A shell command can still start any program in /usr.
      languages: [python]
      network_egress: deny
      # fs_allow_read: [/opt/venv, /srv/datasets]

      # Installs are denied while package_install is absent.

      # Left out, memory is limited to 4096 MB and pids to 1024.
      # A limit on cpu takes root or a delegated cgroup.
      # memory_mb: 8192
      # pids: 512
      # cpu: 2
