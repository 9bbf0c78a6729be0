# One pipeline from Kafka into PostgreSQL. docs/recipes/kubernetes.md explains it. No cluster has ever run this file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: offtake
data:
  orders.yaml: |
    name: orders
    source:
      kind: kafka
      brokers: [kafka:9092]
      topics: [orders]
      group: offtake-orders
    sink:
      kind: postgres
      url: ${file:/secrets/database-url}
      table: orders
---
apiVersion: v1
kind: Secret
metadata:
  name: offtake
stringData:
  database-url: postgres://loader:change-me@postgres/shop
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offtake
spec:
  replicas: 1
  selector:
    matchLabels: {app: offtake}
  template:
    metadata:
      labels: {app: offtake}
    spec:
      # Offtake commits and exits within 8 s of SIGTERM.
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534}
      containers:
        - name: offtake
          # Build it from packaging/Dockerfile, and put your registry's name here.
          image: registry.example/offtake:0.2.0
          args: ["run", "/pipelines", "--data-dir", "/state", "--listen", "0.0.0.0:9464"]
          ports:
            - {name: status, containerPort: 9464}
          # Not /healthz: a restart does not help against a database that is down.
          livenessProbe:
            httpGet: {path: /livez, port: status}
            periodSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 10
          # Shows the error in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: pipelines, mountPath: /pipelines, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: pipelines, configMap: {name: offtake}}
        - {name: secrets, secret: {secretName: offtake}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
