apiVersion: v1
kind: Namespace
metadata:
  name: sandyard
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Apart, since whoever may make pods in a namespace can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: sandyard-sandboxes
  labels: {pod-security.kubernetes.io/enforce: restricted}
