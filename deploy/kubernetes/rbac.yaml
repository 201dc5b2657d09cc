apiVersion: v1
kind: ServiceAccount
metadata: {name: worker, namespace: sandyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandyard-worker, namespace: sandyard-sandboxes}
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, patch, create, delete]}
  # A profile with "connect: exec" or a runtime_class needs pods/exec in its place.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandyard-worker, namespace: sandyard-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandyard-worker}
subjects:
  - {kind: ServiceAccount, name: worker, namespace: sandyard}
