# Envoy's rate limit service, at ratelimit:8081. Change the image, REDIS_URL and the rules.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ratelimit-config
data:
  config.yaml: |
    domain: edge
    descriptors:
      - key: remote_address
        rate_limit: {unit: minute, requests_per_unit: 100}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ratelimit
spec:
  replicas: 2
  selector:
    matchLabels: {app: ratelimit}
  template:
    metadata:
      labels: {app: ratelimit}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: ratelimit
          image: registry.example.com/allot:latest
          command: [/bin/ratelimit]
          env:
            - {name: REDIS_SOCKET_TYPE, value: tcp}
            - {name: REDIS_URL, value: "redis:6379"}
            - {name: RUNTIME_ROOT, value: /data}
            - {name: RUNTIME_SUBDIRECTORY, value: ratelimit}
            - {name: RUNTIME_WATCH_ROOT, value: "false"}
            - {name: RUNTIME_IGNOREDOTFILES, value: "true"}
            - {name: USE_STATSD, value: "false"}
            - {name: USE_PROMETHEUS, value: "true"}
            - {name: DEBUG_HOST, value: 127.0.0.1}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 8081}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /data/ratelimit/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: ratelimit-config}
---
apiVersion: v1
kind: Service
metadata:
  name: ratelimit
spec:
  selector: {app: ratelimit}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
