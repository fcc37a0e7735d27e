# UNTESTED: this file parses, and its variables and probes are checked against a real server, but no
# cluster has run it.
#
# Three replicas on a database of yours. Set `image` and DEPUTE_URL below, and then:
#   kubectl create secret generic agent \
#     --from-literal=DEPUTE_STORE=postgres://USER:PASSWORD@HOST/DATABASE \
#     --from-literal=DEPUTE_SECRET_KEY="$(openssl rand -hex 32)" \
#     --from-literal=DEPUTE_METRICS_TOKEN="$(openssl rand -hex 32)" \
#     --from-literal=AGENT_TOKEN="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes.yaml

apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      # The pause before SIGTERM, --grace, and the 3 s that follow it, with some to spare.
      terminationGracePeriodSeconds: 30
      # Or a Service named depute would set DEPUTE_PORT to an address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: depute-agent:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: DEPUTE_URL, value: "https://agent.example.com"}
            - {name: DEPUTE_GRACE, value: 15s}
          envFrom:
            - secretRef: {name: agent}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /readyz: a restart does not bring a database back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Lets the Service stop sending requests before the server stops taking them.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  selector: {app: agent}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agent
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agent}
