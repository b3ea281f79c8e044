groups:
  - name: bulkload
    rules:
      - alert: BulkLoadFailed
        expr: >-
          max by (namespace, bulkload) (bulkload_stalled) > 0
          or max by (namespace, bulkload) (bulkload_failed_runs) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.bulkload }} has a failed run or an invalid spec"
      - alert: BulkLoadLate
        expr: >-
          time() - max by (namespace, bulkload) (bulkload_next_slot_timestamp_seconds) > 3600
          unless max by (namespace, bulkload) (bulkload_suspended) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.bulkload }} has a slot that has waited over an hour"
      - alert: BulkLoadStuck
        expr: >-
          time() - max by (namespace, bulkload) (bulkload_progress_timestamp_seconds) > 7200
          and max by (namespace, bulkload) (bulkload_active_runs) > 0
          or max by (namespace, bulkload) (bulkload_pod_pending) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.bulkload }} can't start a pod, or finished no task for two hours"
      - alert: BulkLoadSlotsDropped
        expr: >-
          max by (namespace, bulkload) (bulkload_dropped_slot_timestamp_seconds)
          unless max by (namespace, bulkload) (max_over_time(bulkload_dropped_slot_timestamp_seconds[1d] offset 1h))
          == max by (namespace, bulkload) (bulkload_dropped_slot_timestamp_seconds)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.bulkload }} dropped slots in the last hour"
      - alert: BulkLoadOperatorDown
        expr: absent(bulkload_operator_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No bulkload operator is leading, so no load starts and the other alerts are blind
