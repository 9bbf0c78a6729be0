# Prometheus alert rules for `offtake run --listen`.
groups:
  - name: offtake
    rules:
      - alert: OfftakeDown
        expr: up{job="offtake"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "Offtake at {{ $labels.instance }} does not answer."}
      - alert: OfftakePipelineUnhealthy
        expr: offtake_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pipeline }} has stopped or is stuck. /healthz says why."}
      - alert: OfftakeRetentionNear
        expr: offtake_retention_left_seconds < 6 * 3600 and offtake_lag_seconds > 600
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Retention may soon delete records that {{ $labels.pipeline }} has not read."}
      - alert: OfftakeGap
        expr: increase(offtake_gap_offsets_total[15m]) > 0
        labels: {severity: page}
        annotations: {summary: "{{ $labels.pipeline }} passed over records that were deleted unread."}
      - alert: OfftakeBehind
        expr: offtake_lag_seconds > 300
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pipeline }} is more than five minutes behind."}
      - alert: OfftakeLagUnknown
        expr: offtake_state{state!~"standby|finished"} == 1 unless ignoring(state) offtake_lag_records
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Nobody can tell how far behind {{ $labels.pipeline }} is. /healthz says why."}
      - alert: OfftakeDeadLetters
        expr: increase(offtake_dead_letters_total[15m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.pipeline }} has new dead letters. See `offtake dead-letters list`."}
