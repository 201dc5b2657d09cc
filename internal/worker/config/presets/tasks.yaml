# A Sandyard worker for tasks that bring their own image: each session may name
# one with --image, is root inside it, and can install packages with apt and pip.
# `worker check` says whether this host can give root.
#
# Every key is optional. `worker check --print` shows the configuration in effect.

default_profile: default

images:
  cache_mb: 20480       # past this size of the whole cache, images that no sandbox has are removed
  # auth_file: docker-config.json   # logins for private registries, in Docker's format
  # mirrors: {docker.io: mirror.example.com}

profiles:
  default:
    type: local
    local:
      image: python:3.13-slim   # for a session that names none
      package_registries: {python: "https://pypi.org/simple"}   # so that no sandbox must be started to ask pip
    scope: per_session  # one sandbox, with its own root, for each --session
    idle_timeout: 30m   # then its processes stop; its files are kept
    # destroy_after: 7d # removes unused sessions, so that their images can be evicted
    env:
      DEBIAN_FRONTEND: noninteractive

    policy:
      timeout: 30m      # for one job; a request can only lower it

      # What --image may name. This is Docker's official images; add your own registry.
      images: ["docker.io/library/*"]
      writable_root: true   # jobs run as the image's user, and --as may name any

      # apt fetches its http:// sources over HTTPS, through the broker.
      network_egress: allowlist
      network_allow:
        # - apt.example.com   # add the hosts of your images' apt sources; a denial names each
        - registries    # pip's, only for downloads
        - github        # only for downloads

      package_install:
        ecosystems: [python]

      # The limit on disk counts what a session writes to its root.
      # disk_mb: 10240
      # memory_mb: 8192
