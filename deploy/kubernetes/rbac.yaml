# The deployer also deletes, to replace a service that has failed.
apiVersion: v1
kind: ServiceAccount
metadata: {name: deployer, namespace: tiltyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: deployer, namespace: tiltyard-models}
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [list, watch, create, patch, delete]
  # To say why one does not start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deployer, namespace: tiltyard-models}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
subjects: [{kind: ServiceAccount, name: deployer, namespace: tiltyard}]
---
# The deleter watches until an object is gone.
apiVersion: v1
kind: ServiceAccount
metadata: {name: deleter, namespace: tiltyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: deleter, namespace: tiltyard-models}
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deleter, namespace: tiltyard-models}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deleter}
subjects: [{kind: ServiceAccount, name: deleter, namespace: tiltyard}]
---
# The manager, the stress checker and the scorer only look up addresses.
apiVersion: v1
kind: ServiceAccount
metadata: {name: caller, namespace: tiltyard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: caller, namespace: tiltyard-models}
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: caller, namespace: tiltyard-models}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: caller}
subjects: [{kind: ServiceAccount, name: caller, namespace: tiltyard}]
