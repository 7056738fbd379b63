apiVersion: v1
kind: Namespace
metadata:
  name: tiltyard
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Apart, because whoever may create an InferenceService may read every Secret beside it.
apiVersion: v1
kind: Namespace
metadata:
  name: tiltyard-models
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
