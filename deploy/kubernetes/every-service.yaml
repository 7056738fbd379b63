# A patch with what all the Deployments in services.yaml share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          image: tiltyard
          envFrom: [{configMapRef: {name: tiltyard-site}}]
          env: [{name: TILTYARD_CONFIG, value: /etc/tiltyard/tiltyard.toml}]
          ports: [{name: monitor, containerPort: 9090}]
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/tiltyard, readOnly: true}
            - {name: data, mountPath: /var/lib/tiltyard}
            - {name: temporary, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: config, configMap: {name: tiltyard}}
        # Only caches and scratch files, so a pod may lose them.
        - {name: data, emptyDir: {}}
        - {name: temporary, emptyDir: {}}
