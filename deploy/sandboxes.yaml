# Keep nothing else in this namespace: whoever may make pods in it can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandboxd, namespace: sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]} # the link
  - {apiGroups: [""], resources: [pods/log], verbs: [get]} # what a probe found
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]} # a change of cpus or memory_mb
  - {apiGroups: [""], resources: [namespaces], verbs: [get]} # only this one, whose uid tells clusters apart
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandboxd, namespace: sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxd}
subjects:
  - {kind: ServiceAccount, name: sandboxd, namespace: sandboxd}
---
# Sandboxes need no network: commands, egress and previews all cross the exec stream.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cut-off, namespace: sandboxes}
spec:
  podSelector:
    matchLabels: {sandboxd.network: none}
  policyTypes: [Ingress, Egress]
