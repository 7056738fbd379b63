# What sets each service apart. every-service.yaml has the rest.
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployment-manager, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: deployment-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: deployment-manager}
    spec:
      serviceAccountName: caller
      containers:
        - name: service
          command: [tiltyard-deployment-manager]
          ports: [{name: grpc, containerPort: 9000}]
          lifecycle: {preStop: {sleep: {seconds: 15}}}
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: TILTYARD_PREDICTOR_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_KEY}}
            - name: TILTYARD_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_ADMIN_TOKEN}}
            - name: TILTYARD_JUDGE_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_JUDGE_KEY, optional: true}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata: {name: deployment-manager, namespace: tiltyard}
spec:
  selector: {app.kubernetes.io/name: deployment-manager}
  ports: [{name: grpc, port: 9000, appProtocol: kubernetes.io/h2c}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gateway}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: service
          command: [tiltyard-gateway]
          ports: [{name: http, containerPort: 8080}]
          lifecycle: {preStop: {sleep: {seconds: 15}}}
          env:
            - name: TILTYARD_GUEST_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_GUEST_KEY, optional: true}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: gateway, namespace: tiltyard}
spec:
  selector: {app.kubernetes.io/name: gateway}
  ports: [{name: http, port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mkmlizer, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: mkmlizer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mkmlizer}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: service
          command: [tiltyard-mkmlizer, work]
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SECRET_ACCESS_KEY}}
            - name: AWS_SESSION_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SESSION_TOKEN, optional: true}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: HF_TOKEN, optional: true}}
          resources:
            requests: {cpu: "2", memory: 1Gi, ephemeral-storage: 60Gi}
            limits: {cpu: "8", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployer, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: deployer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: deployer}
    spec:
      serviceAccountName: deployer
      containers:
        - name: service
          command: [tiltyard-deployer]
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: TILTYARD_PREDICTOR_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_KEY}}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SECRET_ACCESS_KEY}}
            - name: AWS_SESSION_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SESSION_TOKEN, optional: true}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stress-checker, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: stress-checker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stress-checker}
    spec:
      serviceAccountName: caller
      containers:
        - name: service
          command: [tiltyard-stress-checker]
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: TILTYARD_PREDICTOR_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_KEY}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scorer, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scorer}
    spec:
      serviceAccountName: caller
      containers:
        - name: service
          command: [tiltyard-scorer]
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: TILTYARD_PREDICTOR_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_KEY}}
            - name: TILTYARD_JUDGE_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_JUDGE_KEY, optional: true}}
            - name: HF_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: HF_TOKEN, optional: true}}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "4", memory: 3Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: deleter, namespace: tiltyard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: deleter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: deleter}
    spec:
      serviceAccountName: deleter
      containers:
        - name: service
          command: [tiltyard-deleter]
          env:
            - name: TILTYARD_NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_NATS_PASSWORD}}
            - name: TILTYARD_PREDICTOR_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: TILTYARD_PREDICTOR_KEY}}
            - name: AWS_ACCESS_KEY_ID
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_ACCESS_KEY_ID}}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SECRET_ACCESS_KEY}}
            - name: AWS_SESSION_TOKEN
              valueFrom: {secretKeyRef: {name: tiltyard, key: AWS_SESSION_TOKEN, optional: true}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 1Gi}
