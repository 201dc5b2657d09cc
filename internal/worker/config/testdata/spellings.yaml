# Values whose printed form, and so whose digest, is easy to change by accident.
default_profile: bare
profiles:
  bare: {type: local}
  empty-block: {type: subprocess, subprocess: , policy: {network_egress: allow, strict: no}}
  "odd name":
    type: vm
    destroy_after: 720h
    warm_pool: 2
    env: {A: 010, B: "true", C: "", 1D: "a: b", E: "two\nlines", F: é, pids: 1024, network_egress: deny}
    policy:
      timeout: 90
      background_timeout: 8h
      languages: []
      package_install: {ecosystems: [node], deny: ["@scope/*"], min_age: 1h30m}
      network_egress: allowlist
      network_allow: ["*.example.org", "[::1]:8443"]
      network_allow_private: [10.0.0.0/8, "fd00::/8"]
      credentials: [{host: a.example.org, header: X-Key, value_env: KEY, when_idle: on}]
      fs_allow_write: [/srv/a b]
      cpu: 0.25
    vm:
      version: 1.10
      wait: 10m
      image: registry.example.org/base:1
      language_runtimes: {Python: [python3, -u]}
      selector: {kubernetes.io/os: linux, 3d.example.org/gpu: yes, nested: {none: ~}}
      tolerations:
        - {key: a, seconds: 0x10, "a,b": [], more: {}}
