# The workers' configuration.
worker:
  credentials: /etc/sandyard/credentials/worker.creds
  listen: ":9464"
audit:
  record: digest
profiles:
  default:
    type: kubernetes
    policy: {timeout: 2m, memory_mb: 1024, cpu: 1}
    kubernetes:
      namespace: sandyard-sandboxes
      image: sandyard-base
      guest_image: sandyard-worker
      language_runtimes: {python: [python3], node: [node], bash: [bash]}
      network_policy: false   # set it if the cluster enforces NetworkPolicy; until then sandboxes have its network
