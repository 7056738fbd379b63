# The base for Kubernetes. examples/kubernetes is an overlay on it, and docs/kubernetes.md is the guide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/namespaces.yaml
  - kubernetes/rbac.yaml
  - kubernetes/nats.yaml
  - kubernetes/services.yaml
  - kubernetes/network.yaml

patches:
  - path: kubernetes/every-service.yaml
    target: {kind: Deployment}

labels:
  - pairs: {app.kubernetes.io/part-of: tiltyard}
    includeTemplates: true

configMapGenerator:
  - name: nats
    namespace: tiltyard
    files: [nats/cluster.conf, nats/accounts.conf]
  - name: tiltyard
    namespace: tiltyard
    files: [kubernetes/tiltyard.toml, kubernetes/overlay.yaml]
  # Variables win over the file, so an overlay changes a setting by merging into this.
  - name: tiltyard-site
    namespace: tiltyard

images:
  - {name: tiltyard, newTag: 0.1.0}
