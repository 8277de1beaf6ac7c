# The gateway, at allot:8471. Change the image, ALLOT_REDIS, --trusted-proxies and the rules.
apiVersion: v1
kind: ConfigMap
metadata:
  name: allot-rules
data:
  rules.yaml: |
    rules:
      - {name: clients, by: [ip], limit: 100/minute}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: allot
spec:
  replicas: 2
  # A new pod with a wrong Redis setting is not ready, so the old ones stay. The wait
  # covers one that reaches Redis late, and learns only then that it is refused.
  minReadySeconds: 40
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: allot}
  template:
    metadata:
      labels: {app: allot}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: allot
          image: registry.example.com/allot:latest
          command: [/bin/allot, serve]
          args:
            - --rules=/etc/allot/rules.yaml
            - --listen=:8471
            # The network of your proxies' pods. Any pod in it can speak for any
            # client, so admit only the proxies with a NetworkPolicy.
            - --trusted-proxies=10.244.0.0/16
            - --drain=5s
          env:
            - {name: ALLOT_REDIS, value: "redis:6379"}
            # For a password, also mount its Secret below. Use no subPath: a file
            # that is mounted so does not follow a rotation.
            # - {name: ALLOT_REDIS_PASSWORD_FILE, value: /etc/allot-redis/password}
          ports:
            - {name: http, containerPort: 8471}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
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
            - {name: rules, mountPath: /etc/allot, readOnly: true}
            # - {name: redis, mountPath: /etc/allot-redis, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: allot-rules}
        # - name: redis
        #   secret: {secretName: allot-redis}
---
apiVersion: v1
kind: Service
metadata:
  name: allot
spec:
  selector: {app: allot}
  ports:
    - {name: http, port: 8471, targetPort: http}
