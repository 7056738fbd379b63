apiVersion: v1
kind: Service
metadata: {name: nats, namespace: tiltyard}
spec:
  clusterIP: None
  # The servers must find each other before any can be ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: nats}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats, namespace: tiltyard}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats, namespace: tiltyard}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The accounts container signals the server.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          # Otherwise a control-plane node counts as an empty place.
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      initContainers:
        - name: no-keys-yet
          image: tiltyard
          command: [touch, /nats/run/keys.conf]
          volumeMounts: &run
            - {name: run, mountPath: /nats/run}
          resources: &small
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: nats
          image: nats:2.15.1-alpine
          command: [nats-server, --config, /nats/config/cluster.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SERVICES
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: OPERATOR
              valueFrom: {secretKeyRef: {name: tiltyard, key: NATS_OPERATOR_PASSWORD}}
            - name: ROUTE
              valueFrom: {secretKeyRef: {name: tiltyard, key: NATS_ROUTE_PASSWORD}}
            # All three must be letters and digits alone, since they go into settings and URLs as they are.
            # In quotes, or NATS would read a password that starts with a digit as a number.
            - {name: SERVICES_PASSWORD, value: '"$(SERVICES)"'}
            - {name: OPERATOR_PASSWORD, value: '"$(OPERATOR)"'}
            - {name: ROUTE_PASSWORD, value: '"$(ROUTE)"'}
            - name: ROUTES
              value: >-
                ["nats://route:$(ROUTE)@nats-0.nats:6222",
                "nats://route:$(ROUTE)@nats-1.nats:6222",
                "nats://route:$(ROUTE)@nats-2.nats:6222"]
            - {name: GOMEMLIMIT, value: 3GiB}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Ready once its copies of the streams have caught up, so that a rollout keeps a quorum.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 10
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: config, mountPath: /nats/config, readOnly: true}
            - {name: run, mountPath: /nats/run}
          securityContext: *unprivileged
        - name: accounts
          image: tiltyard
          command: [tiltyard, nats-accounts, --file, /nats/run/keys.conf, --pid-file, /nats/run/nats.pid]
          env:
            - {name: TILTYARD_NATS_URL, value: "127.0.0.1:4222"}
            - {name: TILTYARD_NATS_USER, value: services}
            - {name: TILTYARD_NATS_REPLICAS, value: "3"}
            - {name: TILTYARD_DATA_DIR, value: /nats/run}
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
          volumeMounts: *run
          resources: *small
          securityContext: *unprivileged
      volumes:
        - {name: config, configMap: {name: nats}}
  # It has the accounts too, so that a server that restarts refuses no key meanwhile.
  volumeClaimTemplates:
    - metadata: {name: run}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
