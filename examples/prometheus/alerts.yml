# Add this file to `rule_files` in prometheus.yml. The thresholds are starting points.
groups:
  - name: runmoat
    rules:
      - alert: RunmoatMetadataAttempt
        expr: increase(runmoat_metadata_attempts_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A sandbox tried to reach the cloud's metadata service. See `runmoat audit --denied`.

      - alert: RunmoatManyDenials
        expr: >
          increase(runmoat_connections_total{verdict="denied"}[10m])
          + increase(runmoat_lookups_total{verdict="denied"}[10m]) > 100
        labels: {severity: warning}
        annotations:
          summary: Sandboxes are scanning, or a profile lacks a rule. See `runmoat audit suggest`.

      - alert: RunmoatUnlistedPackage
        expr: increase(runmoat_package_misses_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox asked for a package that is not pinned. See `runmoat audit --denied`.

      - alert: RunmoatRunawaySession
        expr: runmoat_running_session_calls > 500
        labels: {severity: warning}
        annotations:
          summary: A session has made over 500 calls. See `runmoat audit --id {{ $labels.id }}`.

      - alert: RunmoatLargeResults
        expr: increase(runmoat_result_bytes_total[1h]) > 1e9
        labels: {severity: warning}
        annotations:
          summary: Over 1 GB of files left sandboxes within an hour.

      - alert: RunmoatSandboxesHitLimits
        expr: >
          sum without (reason) (
            increase(runmoat_sandboxes_ended_total{reason=~"timeout|oom|.*_limit"}[30m])
          ) > 10
        labels: {severity: warning}
        annotations:
          summary: Sandboxes under the profile {{ $labels.profile }} keep ending at a limit.

      - alert: RunmoatFailing
        expr: >
          increase(runmoat_sandboxes_ended_total{reason="error"}[10m]) > 0
          or increase(runmoat_gateways_lost_total[10m]) > 0
          or increase(runmoat_audit_gaps_total{cause="write_failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sandbox, its gateway or the audit log failed. Run `runmoat doctor`.

      - alert: RunmoatMetricsStale
        expr: time() - runmoat_metrics_timestamp_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: The metrics are over ten minutes old. See `systemctl status runmoat-metrics`.
