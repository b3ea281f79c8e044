rule_files: [../../../../charts/bulkload/monitoring/alerts.yaml]
tests:
  - name: a failed slot alerts even after a later one succeeded
    interval: 1m
    input_series:
      - {series: 'bulkload_stalled{namespace="ads", bulkload="a"}', values: 0x4 1x4 0x20}
      - {series: 'bulkload_failed_runs{namespace="ads", bulkload="a"}', values: 0x4 1x14 0x10}
    alert_rule_test:
      - {alertname: BulkLoadFailed, eval_time: 4m}
      - alertname: BulkLoadFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ads, bulkload: a}
            exp_annotations: {summary: ads/a has a failed run or an invalid spec}
      - {alertname: BulkLoadFailed, eval_time: 25m}

  - name: a slot is late after an hour, unless its load is suspended
    interval: 1m
    input_series:
      - {series: 'bulkload_next_slot_timestamp_seconds{namespace="ads", bulkload="a"}', values: 600x90}
      - {series: 'bulkload_suspended{namespace="ads", bulkload="a"}', values: 0x90}
      - {series: 'bulkload_next_slot_timestamp_seconds{namespace="ads", bulkload="b"}', values: 600x90}
      - {series: 'bulkload_suspended{namespace="ads", bulkload="b"}', values: 1x90}
    alert_rule_test:
      - {alertname: BulkLoadLate, eval_time: 69m}
      - alertname: BulkLoadLate
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ads, bulkload: a}
            exp_annotations: {summary: ads/a has a slot that has waited over an hour}

  - name: only an active run without progress, or a pod that can't start, is stuck
    interval: 1m
    input_series:
      - {series: 'bulkload_progress_timestamp_seconds{namespace="ads", bulkload="a"}', values: 0x200}
      - {series: 'bulkload_active_runs{namespace="ads", bulkload="a"}', values: 1x200}
      - {series: 'bulkload_progress_timestamp_seconds{namespace="ads", bulkload="idle"}', values: 0x200}
      - {series: 'bulkload_active_runs{namespace="ads", bulkload="idle"}', values: 0x200}
      - {series: 'bulkload_pod_pending{namespace="ads", bulkload="b"}', values: 1x30 0x170}
    alert_rule_test:
      - {alertname: BulkLoadStuck, eval_time: 5m}
      - alertname: BulkLoadStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ads, bulkload: b}
            exp_annotations: {summary: "ads/b can't start a pod, or finished no task for two hours"}
      - alertname: BulkLoadStuck
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ads, bulkload: a}
            exp_annotations: {summary: "ads/a can't start a pod, or finished no task for two hours"}

  - name: dropped slots alert for an hour, the first ones and later ones
    interval: 1m
    input_series:
      - {series: 'bulkload_dropped_slot_timestamp_seconds{namespace="ads", bulkload="a"}', values: _x10 60x100 6000x100}
    alert_rule_test:
      - {alertname: BulkLoadSlotsDropped, eval_time: 5m}
      - alertname: BulkLoadSlotsDropped
        eval_time: 20m
        exp_alerts: &dropped
          - exp_labels: {severity: warning, namespace: ads, bulkload: a}
            exp_annotations: {summary: ads/a dropped slots in the last hour}
      - {alertname: BulkLoadSlotsDropped, eval_time: 90m}
      - {alertname: BulkLoadSlotsDropped, eval_time: 120m, exp_alerts: *dropped}

  - name: a replica that only stands by is no operator
    interval: 1m
    input_series:
      - {series: 'bulkload_operator_leader{pod="a"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: BulkLoadOperatorDown, eval_time: 25m}
      - alertname: BulkLoadOperatorDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No bulkload operator is leading, so no load starts and the other alerts are blind"}
