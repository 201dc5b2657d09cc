# A worker keeps nothing: its sessions are in NATS, and its sandboxes are pods that any worker can reach.
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: sandyard}
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # A successor is ready before a worker hands over.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: sandyard-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sandyard-worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: worker
      enableServiceLinks: false
      # A hand-over takes moments, but waits for a download, and for a job in an attached pod. A move waits for its
      # session's running job, and then stores its files. So allow the longest policy.timeout, and the time for those.
      terminationGracePeriodSeconds: 600
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sandyard-worker}
      containers:
        - name: worker
          image: sandyard-worker
          imagePullPolicy: IfNotPresent
          # Its state ends with the pod. So if a local or Docker profile is added, those sessions must leave first.
          command: [worker, run, --move-on-sigterm, --config, /etc/sandyard/config/config.yaml]
          env:
            - {name: SANDYARD_HOME, value: /var/lib/sandyard/state}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sandyard}
            - {name: config, mountPath: /etc/sandyard/config}
            - {name: credentials, mountPath: /etc/sandyard/credentials}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: config, configMap: {name: worker-config}}
        - {name: credentials, secret: {secretName: worker-credentials}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: worker, namespace: sandyard}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sandyard-worker}
