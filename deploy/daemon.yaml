apiVersion: v1
kind: Namespace
metadata:
  name: sandboxd
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandboxd, namespace: sandboxd}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sandboxd, namespace: sandboxd}
spec:
  replicas: 2
  selector:
    matchLabels: {app: sandboxd}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: sandboxd}
    spec:
      serviceAccountName: sandboxd
      enableServiceLinks: false # the service's SANDBOXD_PORT would be taken for a setting
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: sandboxd}
      containers:
        - name: sandboxd
          image: sandboxd
          imagePullPolicy: IfNotPresent
          env:
            - {name: SANDBOXD_RUNTIME, value: kubernetes}
            - {name: SANDBOXD_SHARED, value: "true"}
            - {name: SANDBOXD_HOST, value: 0.0.0.0}
            - {name: SANDBOXD_DATA_DIR, value: /data}
            # Named, so that no pod starts without them: each daemon would make its own, and lose it.
            - {name: SANDBOXD_TOKEN, valueFrom: {secretKeyRef: {name: sandboxd, key: SANDBOXD_TOKEN}}}
            - {name: SANDBOXD_SECRET_KEY, valueFrom: {secretKeyRef: {name: sandboxd, key: SANDBOXD_SECRET_KEY}}}
            - {name: SANDBOXD_STORE_URL, valueFrom: {secretKeyRef: {name: sandboxd, key: SANDBOXD_STORE_URL}}}
          envFrom:
            - secretRef: {name: sandboxd}
          ports:
            - {name: http, containerPort: 7450}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: a restart mends no database, store or cluster.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data} # a cache, and snapshots on their way to the store
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: sandboxd, namespace: sandboxd}
spec:
  selector: {app: sandboxd}
  ports:
    - {name: http, port: 7450, targetPort: http}
---
# A drained sandbox needs a daemon to take its snapshot.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: sandboxd, namespace: sandboxd}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # or an outage of the database would block every drain
  selector:
    matchLabels: {app: sandboxd}
