# A fleet in one cluster. From this folder:
#
#   yardctl init fleet --storage 18GiB --url tls://nats-{0,1,2}.nats.sandyard.svc:4222 --tls-name localhost
#   kubectl apply -k .
#
# Name your own builds of the images below and in config.yaml. docs/operations.md has the rest.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [namespaces.yaml, nats.yaml, worker.yaml, rbac.yaml]

images:
  - {name: nats, newTag: 2.15-alpine}
  - {name: sandyard-worker, newTag: latest}

# A change to any of these files gives a new name, and so a rolling restart.
configMapGenerator:
  - {name: worker-config, namespace: sandyard, files: [config.yaml]}
secretGenerator:
  - {name: worker-credentials, namespace: sandyard, files: [fleet/worker/worker.creds]}
  - name: nats
    namespace: sandyard
    files:
      - fleet/nats-0/nats.conf
      - fleet/nats-0/accounts.conf
      - fleet/nats-0/ca.pem
      - fleet/nats-0/server.pem
      - fleet/nats-0/server.key
      - nats-0.conf=fleet/nats-0/node.conf
      - nats-1.conf=fleet/nats-1/node.conf
      - nats-2.conf=fleet/nats-2/node.conf
