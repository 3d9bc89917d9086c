# ML Metadata: the run history of one output directory.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pixelrail-mysql
spec:
  serviceName: pixelrail-mysql
  selector:
    matchLabels:
      app.kubernetes.io/name: pixelrail-mysql
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pixelrail-mysql
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mysql
          image: mysql:8.4.2
          args:
            - --datadir=/var/lib/mysql/data # MySQL rejects a datadir that contains lost+found
            # The only authentication plugin that ML Metadata supports. MySQL 9 removed it.
            - --mysql-native-password=ON
            - --authentication-policy=mysql_native_password
          env:
            - {name: MYSQL_DATABASE, value: pixelrail}
            - {name: MYSQL_USER, value: pixelrail}
            - name: MYSQL_PASSWORD
              valueFrom:
                secretKeyRef: {name: pixelrail-mysql, key: password}
            - name: MYSQL_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: pixelrail-mysql, key: root-password}
          ports:
            - {name: mysql, containerPort: 3306}
          readinessProbe:
            exec:
              command: [mysqladmin, ping, --host=127.0.0.1]
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mysql}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: pixelrail-mysql
spec:
  selector:
    app.kubernetes.io/name: pixelrail-mysql
  ports:
    - {name: mysql, port: 3306, targetPort: mysql}
