# Needs two claims of yours: ketflow-images to read, and ketflow-features to write.
apiVersion: batch/v1
kind: Job
metadata:
  name: ketflow-sidecar
spec:
  backoffLimit: 3 # a new pod resumes where the last one stopped
  podFailurePolicy:
    rules:
      # The output is whole, but some images could not be read. Another try would not change that.
      - action: FailJob
        onExitCodes: {containerName: ketflow, operator: In, values: [3]}
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        app.kubernetes.io/component: sidecar
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 10001
      containers:
        - name: ketflow
          image: ketflow
          args: [quanvolve, /images, --out, /data/features.parquet, --http-port, "9464"]
          env:
            - name: KETFLOW_WORKERS # or it would start one for each of the node's cores
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "4", memory: 2Gi}
          volumeMounts:
            - {name: images, mountPath: /images, readOnly: true}
            - {name: features, mountPath: /data}
      volumes:
        - name: images
          persistentVolumeClaim: {claimName: ketflow-images, readOnly: true}
        - name: features
          persistentVolumeClaim: {claimName: ketflow-features}
