# Compose loads this file as it is. The chart rewrites each job matcher to select its own release,
# so every selector must begin with one. docs/reference/runbook.md has an entry for each alert.
groups:
  - name: redraft
    rules:
      # Only a partition's owner reports its lag, so with no worker the lag alerts go quiet.
      - alert: RedraftNoWorker
        expr: absent(redraft_consumer_lag{job="redraft"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is reading any partition.

      - alert: RedraftWorkerDown
        expr: up{job="redraft"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The worker at {{ $labels.instance }} does not answer.

      - alert: RedraftTopicHeld
        expr: |
          max by (namespace, job, agent, condition) (
            redraft_condition{job="redraft", condition=~"held|broker|redis|registry|store|archive|check"}
          ) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Documents of {{ $labels.agent }} are waiting ({{ $labels.condition }}).

      # A refused key opens the breaker too, and has the alert above.
      - alert: RedraftBreakerOpen
        expr: |
          max by (namespace, job) (redraft_breaker_open{job="redraft"}) == 1
          unless on (namespace, job) redraft_condition{job="redraft", condition="held"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls to a model endpoint are paused.

      # In a rebalance two workers may report one partition, hence the max.
      - alert: RedraftLagGrowing
        expr: |
          sum by (namespace, job, topic) (
            max by (namespace, job, topic, partition) (
              redraft_consumer_lag{job="redraft", topic!~".+[.]parked"}
            )
          ) > 100
          > sum by (namespace, job, topic) (
            max by (namespace, job, topic, partition) (redraft_consumer_lag{job="redraft"} offset 10m)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} has {{ $value }} unfinished messages, and rising."

      # 168 hours is Kafka's default retention. The chart puts its own value in that place.
      - alert: RedraftNearRetention
        expr: |
          max by (namespace, job, topic) (
            redraft_oldest_unfinished_seconds{job="redraft", topic!~".+[.]parked"}
          )
          > 0.7 * 168 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Kafka will soon delete unfinished messages from {{ $labels.topic }}.

      # The second half sees what a new worker counted before its first scrape.
      - alert: RedraftDocumentsExpired
        expr: |
          sum by (namespace, job, topic) (
            increase(redraft_expired_total{job="redraft"}[1h]) > 0
            or (
              redraft_expired_total{job="redraft"} > 0
              unless last_over_time(redraft_expired_total{job="redraft"}[1d] offset 1h)
            )
          )
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted messages of {{ $labels.topic }} before they were read.

      - alert: RedraftDailyBudgetNearlySpent
        expr: |
          max by (namespace, job) (
            redraft_budget_day_spent_tokens{job="redraft"}
            / redraft_budget_day_limit_tokens{job="redraft"}
          ) > 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of today's tokens are spent."

      - alert: RedraftMoneyNearlySpent
        expr: |
          max by (namespace, job) (
            redraft_budget_day_spent_dollars{job="redraft"}
            / redraft_budget_day_limit_dollars{job="redraft"} > 0.9
            or redraft_budget_month_spent_dollars{job="redraft"}
            / redraft_budget_month_limit_dollars{job="redraft"} > 0.9
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the day's or the month's dollars are spent."

      - alert: RedraftMostDocumentsGiveUp
        expr: |
          max by (namespace, job, agent) (redraft_condition{job="redraft", condition=~"prompt|step|refused|unreadable"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over half of the recent documents of {{ $labels.agent }} gave up.

      # A share of fewer than 20 documents is noise, here and in the next alert.
      - alert: RedraftRetryRateHigh
        expr: |
          sum by (namespace, job, agent) (increase(redraft_records_retried_total{job="redraft"}[30m]))
          / (sum by (namespace, job, agent) (increase(redraft_records_total{job="redraft"}[30m])) >= 20)
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} retries {{ $value | humanizePercentage }} of its documents."

      - alert: RedraftCorrectionCostHigh
        expr: |
          sum by (namespace, job, agent) (increase(redraft_tokens_total{job="redraft", phase="correction"}[30m]))
          / sum by (namespace, job, agent) (increase(redraft_tokens_total{job="redraft"}[30m]))
          > 0.2
          and sum by (namespace, job, agent) (increase(redraft_records_total{job="redraft"}[30m])) >= 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} spends {{ $value | humanizePercentage }} of its tokens on corrections."

      # A rule's name is not known until it is broken, so a new series counts with its whole value.
      - alert: RedraftRuleExhaustsAttempts
        expr: |
          (
            sum by (namespace, job, agent, field, rule) (
              (
                redraft_exhausted_total{job="redraft"}
                unless last_over_time(redraft_exhausted_total{job="redraft"}[1d] offset 30m)
              )
              or increase(redraft_exhausted_total{job="redraft"}[30m])
            ) >= 5
          )
          / on (namespace, job, agent) group_left ()
          sum by (namespace, job, agent) (increase(redraft_records_total{job="redraft"}[30m]))
          > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Corrections of {{ $labels.agent }} do not mend {{ $labels.field }} ({{ $labels.rule }}).

      # The second half sees letters written before a new worker's first scrape; increase() cannot.
      - alert: RedraftDeadLetters
        expr: |
          sum by (namespace, job, agent) (
            increase(redraft_records_total{job="redraft", status="dead-letter"}[15m]) > 0
            or (
              redraft_records_total{job="redraft", status="dead-letter"} > 0
              unless last_over_time(redraft_records_total{job="redraft", status="dead-letter"}[1d] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has new dead letters."

      - alert: RedraftReviewsWaiting
        expr: max by (namespace, job, agent) (redraft_review_oldest_seconds{job="redraft"}) > 72 * 3600
        labels: {severity: warning}
        annotations:
          summary: A document of {{ $labels.agent }} has waited over three days for a person.

      - alert: RedraftAuditsHoldAutomation
        expr: |
          max by (namespace, job, agent, step) (
            redraft_review_slowed{job="redraft", reason=~"audits_overdue|audits_hold_credit"}
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Audits of {{ $labels.step }} wait, so records that would go out are sent to a person.

      - alert: RedraftBoundWithdrawn
        expr: |
          max by (namespace, job, agent, step) (
            redraft_review_threshold{job="redraft"} == 1
            and redraft_review_withdrawals{job="redraft"} > 0
          )
        labels: {severity: warning}
        annotations:
          summary: The audit of {{ $labels.step }} found too many wrong records, so all now go to a person.
