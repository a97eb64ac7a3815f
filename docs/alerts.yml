# Prometheus alerting rules for lockfence.  docs/monitoring.md says how to collect the metrics.
groups:
  - name: lockfence
    rules:
      - alert: LockfenceUnhealthy
        expr: lockfence_health_ok == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The health item {{ $labels.item }} is not ok: a guarantee is at risk, or lock calls fail."
          action: Run "lockfence status". The item's detail says what to change.

      - alert: LockfenceCallsUnconfirmed
        expr: increase(lockfence_quorum_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Lock calls fail with LF003, so holders will lose their locks.
          action: >-
            Run "lockfence status", and look in pg_stat_replication for a synchronous standby whose
            flush_lsn stands still. Restart or replace it. If this server has been replaced as the
            primary, stop it.

      # A target counts as lockfence's by the name of its job, or by what it has given in the last week.
      # One that Prometheus no longer lists, such as a pod that was replaced, is not missed.
      - alert: LockfenceMetricsAbsent
        expr: >-
          (
            up{job=~".*lockfence.*"}
            or up and on (job, instance)
              (last_over_time(lockfence_up[7d]) or last_over_time(lockfence_grants_total[7d]))
          ) unless on (job, instance) (lockfence_up or lockfence_grants_total)
          or on () absent(lockfence_up or lockfence_grants_total)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No lockfence metrics arrive from {{ or $labels.instance "any target" }}, so no other rule can fire.
          action: >-
            Look at the target in Prometheus, and read its log. Run "lockfence status" with its
            connection string. If that hangs, look for a session that has queued for the lock table.

      - alert: LockfenceDown
        expr: lockfence_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: lockfence serve at {{ $labels.instance }} cannot read its database.
          action: Its log says why. Run "lockfence status" with its connection string.

      # This also covers a fault that comes and goes too quickly for the rules above.
      - alert: LockfenceRequestsFail
        expr: increase(lockfence_serve_requests_total{code="503"}[3m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: lockfence serve at {{ $labels.instance }} keeps answering lock requests with 503.
          action: Its log says why. Run "lockfence status" with its connection string.

      - alert: LockfenceFilesRefused
        expr: lockfence_serve_reload_failed == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: lockfence serve at {{ $labels.instance }} still uses secrets or a certificate that were replaced.
          action: Its log says what is wrong with the new file. Mend that before the server next starts.

      - alert: LockfenceSlowConfirmation
        expr: histogram_quantile(0.99, rate(lockfence_confirm_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: One lock call in a hundred takes more than a second, which puts short leases at risk.
          action: Check the latency of the WAL's disk, and flush_lag in pg_stat_replication.

      - alert: LockfenceStaleHolder
        expr: >-
          increase(lockfence_stale_writes_total[15m]) > 0
          or increase(lockfence_evictions_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A holder went on after it had lost its lock, and a fence stopped it.
          action: >-
            Find LF001 or "evicting" in the server's log, and see in "lockfence history" why the
            grant ended. Check what the holder did outside the database, where no fence stopped it.

      - alert: LockfenceLeasesExpire
        expr: increase(lockfence_expirations_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Leases run out, so holders die or renew too late.
          action: >-
            "lockfence history" names them. Look for crashes and pauses on their machines, or give
            them a longer ttl. Raise the threshold if some leases are meant to run out.

      - alert: LockfenceLongWait
        expr: lockfence_longest_wait_seconds > 3600
        labels:
          severity: info
        annotations:
          summary: A call has waited for a lock for more than an hour.
          action: >-
            "lockfence list" shows the holder. If it is stuck, stop it, or use "lockfence release
            --force". Drop this rule if candidates for leader queue for good.

      # Anyone who may take a lock may name a job, so %q keeps control characters out of the summary.
      - alert: LockfenceJobOverdue
        expr: lockfence_job_overdue == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The job {{ printf "%q" $labels.name }} has not completed a run in the time that it promised.
          action: >-
            "lockfence runs NAME" shows its attempts. If there is no recent one, look at the scheduler
            that should have started it. If the job is retired, call lockfence.expect_run(NAME, NULL).

      - alert: LockfenceJobFailing
        expr: lockfence_job_failures > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The job {{ printf "%q" $labels.name }} has failed, and no attempt has succeeded since.
          action: >-
            "lockfence runs NAME" says where and how. Mend the cause, and run the job again. Lengthen
            this rule's "for" if a retry may take longer to succeed.
