# The workers' configuration.
worker:
  credentials: /etc/sandyard/credentials/worker.creds
  listen: ":9464"
audit:
  record: digest
profiles:
  default:
    type: kubernetes
    # Sandboxes get no network. On a cluster that does not enforce NetworkPolicy, their jobs are refused.
    policy: {timeout: 2m, memory_mb: 1024, cpu: 1}
    kubernetes:
      namespace: sandyard-sandboxes
      image: sandyard-base
      guest_image: sandyard-worker
      language_runtimes: {python: [python3], node: [node], bash: [bash]}
