# The image starts FROM lockfence's "program" image, and adds /opt/app/bill.
# Kubernetes does the retries. A pod that it stops records no run.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly-billing}
spec:
  schedule: "30 4 * * *"
  timeZone: Etc/UTC  # As in the container, whose clock makes the key.
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: bill
              image: billing
              command: [lockfence, run, --once-per, day, -w, 6h, --ttl, 30s, --grace, 5m, nightly-billing, --, /opt/app/bill]
              envFrom: [secretRef: {name: app-database}]  # PGHOST, PGDATABASE, PGUSER, PGPASSWORD
