# The autoscaler sets the number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ketflow-scorer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: scorer
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scorer
    spec:
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: scorer
      containers:
        - name: ketflow
          image: ketflow
          args: [serve, --role, scorer]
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
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ketflow-scorer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ketflow-scorer}
  minReplicas: 2
  maxReplicas: 8 # a scorer past the number of partitions would have nothing to read
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 120} # 600m, of the one core that it can use
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600 # each change rebalances the group
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ketflow-scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: scorer
