# Merged into the pod of every workload, whatever its kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ketflow
          envFrom:
            - configMapRef:
                name: ketflow
            # Yours to create where the brokers need a login: KETFLOW_SASL_PASSWORD and the like.
            # KETFLOW_PREDICT_TOKEN belongs here too.
            - secretRef:
                name: ketflow-credentials
                optional: true
          ports:
            - name: http
              containerPort: 9464
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
