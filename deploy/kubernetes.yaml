# An agent with a native sidecar (Kubernetes 1.29 or later). It needs a Secret "sidecar" with the keys
# database-url and operator-token, and your own images in place of the two below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidecar
data:
  sidecar.yaml: |
    store: {url: "${DATABASE_URL}"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  replicas: 3
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      # With either of these, the agent could reach the operator's token.
      automountServiceAccountToken: false
      shareProcessNamespace: false
      terminationGracePeriodSeconds: 45
      securityContext:
        # The socket's mode is 0600, so both containers run as one user. Mounts keep them apart.
        runAsUser: 10001
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sidecar
          image: toolsidecar:0.3.0
          # This makes it a sidecar: it starts before the agent and stops after it.
          restartPolicy: Always
          args:
            - serve
            - --config=/etc/sidecar/config/sidecar.yaml
            - --workspace=/workspace
            - --listen=unix:///run/sidecar/sidecar.sock
            - --operator-token-file=/run/secrets/sidecar/operator-token
          env:
            - {name: SIDECAR_STATE_DIR, value: /var/lib/sidecar/state}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: sidecar, key: database-url}
          # The kubelet's own gRPC and HTTP probes dial the pod's address, where the sidecar does not listen.
          startupProbe:
            exec: {command: [sidecar, health]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec: {command: [sidecar, health]}
            periodSeconds: 20
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/sidecar}
            - {name: workspace, mountPath: /workspace}
            - {name: state, mountPath: /var/lib/sidecar}
            - {name: config, mountPath: /etc/sidecar/config, readOnly: true}
            # Commands can read /etc, and nothing under /run/secrets.
            - {name: secret, mountPath: /run/secrets/sidecar, readOnly: true}
      containers:
        - name: agent
          image: your-agent:latest
          env:
            - {name: SIDECAR_ADDRESS, value: "unix:///run/sidecar/sidecar.sock"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/sidecar, readOnly: true}
            - {name: workspace, mountPath: /workspace}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: workspace, emptyDir: {}}
        - {name: state, emptyDir: {}}
        - {name: config, configMap: {name: sidecar}}
        - name: secret
          secret:
            secretName: sidecar
            items: [{key: operator-token, path: operator-token}]
