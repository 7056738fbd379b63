# Nothing comes in but what a policy below allows, and scrapes from a labelled namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: monitoring-only, namespace: tiltyard}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {tiltyard/monitoring: "true"}}}]
      ports: [{port: 9090}, {port: 8222}]
---
# Both check a key on every request, so any ingress may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: apis, namespace: tiltyard}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [gateway, deployment-manager]}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 9000}]
---
# For the services, and for programs in a labelled namespace that submit or feed votes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats, namespace: tiltyard}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector: {matchLabels: {tiltyard/client: "true"}}
      ports: [{port: 4222}]
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/name: nats}}}]
      ports: [{port: 6222}]
---
# A predictor reads strangers' files, so it reaches only DNS, and S3 on HTTPS's port or MinIO's.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: predictors, namespace: tiltyard-models}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tiltyard}}
          podSelector:
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [deployment-manager, deployer, stress-checker, scorer]
        - namespaceSelector: {matchLabels: {tiltyard/monitoring: "true"}}
      ports: [{port: 8080}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}, {port: 9000}]
