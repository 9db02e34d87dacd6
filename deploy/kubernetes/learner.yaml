# One learner is active and the other stands by. Their state is in Kafka, so they need no disk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ketflow-learner
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      terminationGracePeriodSeconds: 60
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
          args: [serve, --role, learner]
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
