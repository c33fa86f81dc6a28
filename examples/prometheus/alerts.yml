# Alerts for servers that are scraped at `metrics.listen`. Set the thresholds to suit your app.
groups:
  - name: refork
    rules:
      - alert: ReforkErrors
        expr: |
          sum by (job, instance) (rate(refork_responses_total{status="5xx"}[5m]))
            / sum by (job, instance) (rate(refork_responses_total[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of responses are 5xx"
          description: "`refork routes --sort errors` shows which routes fail."

      - alert: ReforkQueueIsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, instance, pool, le) (rate(refork_queue_time_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Requests wait over a second for a worker of the pool {{ $labels.pool }}"
          description: "`refork routes` shows which routes take the workers' time."

      - alert: ReforkIsShedding
        expr: avg_over_time(refork_shedding[5m]) > 0.5
        labels: {severity: page}
        annotations:
          summary: "The pool {{ $labels.pool }} is overloaded, and clients are giving up"

      - alert: ReforkRouteLeaks
        expr: refork_route_leaking == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.route }} leaks memory"
          description: "`refork routes --sort memory` shows how much."

      - alert: ReforkWorkersDie
        expr: sum by (job, instance, reason) (increase(refork_worker_exits_total{reason=~"crash|timeout|memory"}[15m])) > 5
        labels: {severity: ticket}
        annotations:
          summary: "Workers keep being replaced, for the reason {{ $labels.reason }}"

      - alert: ReforkIsBlocked
        expr: refork_promotion_blocked == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The pool {{ $labels.pool }} cannot refork, and so takes more memory"
          description: "`refork status` says what is in the way."
