# The spec of a pod for lockfence serve. The Secret "lockfence" has the three files named below.
securityContext: {fsGroup: 65534}
containers:
  - name: lockfence
    image: lockfence
    envFrom: [secretRef: {name: app-database}]  # PGHOST, PGDATABASE, PGUSER, PGPASSWORD
    env:
      - {name: LOCKFENCE_LISTEN, value: "0.0.0.0:8432"}
      - {name: LOCKFENCE_CREDENTIALS_FILE, value: /etc/lockfence/credentials}
      - {name: LOCKFENCE_TLS_CERT, value: /etc/lockfence/cert.pem}
      - {name: LOCKFENCE_TLS_KEY, value: /etc/lockfence/key.pem}
    livenessProbe: {httpGet: {path: /livez, port: 8432, scheme: HTTPS}}
    readinessProbe: {httpGet: {path: /healthz, port: 8432, scheme: HTTPS}, timeoutSeconds: 10}
    volumeMounts: [{name: secrets, mountPath: /etc/lockfence}]  # With subPath, changes would not arrive.
volumes:
  - {name: secrets, secret: {secretName: lockfence, defaultMode: 0440}}
