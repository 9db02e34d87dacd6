# One learner is active and the other stands by. Their state is in Kafka. Each keeps a copy of the
# waiting events on a volume of its own, so that a restart need not read them again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ketflow-learner
spec:
  replicas: 2
  serviceName: ketflow-learner
  podManagementPolicy: Parallel # neither waits for the other to be ready
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: learner
      containers:
        - name: ketflow
          image: ketflow
          args: [serve, --role, learner, --state-dir, /data/state]
          volumeMounts:
            - {name: state, mountPath: /data}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "2", memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ketflow-learner
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/component: learner
  ports:
    - {name: http, port: 9464}
