# For `promtool test rules`. A check without exp_alerts says that the alert is quiet.
rule_files: [../../helm/redraft/files/alerts.yml]

tests:
  - name: the last worker goes
    interval: 1m
    input_series:
      - series: redraft_consumer_lag{job="redraft", topic="a.input"}
        values: 0x10 stale
    alert_rule_test:
      - {alertname: RedraftNoWorker, eval_time: 14m}
      - alertname: RedraftNoWorker
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical}
            exp_annotations: {summary: "No worker is reading any partition."}

  - name: one worker restarts, and another stays down
    interval: 1m
    input_series:
      - series: up{job="redraft", instance="w1"}
        values: 1 0 0 1x20
      - series: up{job="redraft", instance="w2"}
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: RedraftWorkerDown, eval_time: 2m}
      - alertname: RedraftWorkerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, instance: w2}
            exp_annotations: {summary: "The worker at w2 does not answer."}

  - name: a key is revoked, which is not reported as an open breaker too
    interval: 1m
    input_series:
      - series: redraft_condition{job="redraft", agent="a", condition="held"}
        values: 0x9 1x20
      - series: redraft_condition{job="redraft", agent="b", condition="budget"}
        values: 1x30
      - series: redraft_breaker_open{job="redraft"}
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: RedraftTopicHeld, eval_time: 9m}
      - alertname: RedraftTopicHeld
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical, agent: a, condition: held}
            exp_annotations: {summary: "Documents of a are waiting (held)."}
      - {alertname: RedraftBreakerOpen, eval_time: 25m}

  - name: Redis goes down
    interval: 1m
    input_series:
      - series: redraft_condition{job="redraft", agent="a", condition="redis"}
        values: 1x5
    alert_rule_test:
      - alertname: RedraftTopicHeld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical, agent: a, condition: redis}
            exp_annotations: {summary: "Documents of a are waiting (redis)."}

  - name: the provider fails briefly, then for long
    interval: 1m
    input_series:
      - series: redraft_breaker_open{job="redraft"}
        values: 1x2 0x6 1x10
      - series: redraft_condition{job="redraft", agent="a", condition="held"}
        values: 0x20
    alert_rule_test:
      - {alertname: RedraftBreakerOpen, eval_time: 2m}
      - alertname: RedraftBreakerOpen
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning}
            exp_annotations: {summary: "Calls to a model endpoint are paused."}

  - name: lag that grows, beside lag that is small, steady or draining
    interval: 1m
    input_series:
      - series: redraft_consumer_lag{job="redraft", topic="a.input", partition="0", instance="w1"}
        values: 0+10x40
      - series: redraft_consumer_lag{job="redraft", topic="a.input", partition="0", instance="w2"}
        values: _x29 300
      - series: redraft_consumer_lag{job="redraft", topic="a.input", partition="1"}
        values: 0+10x40
      - series: redraft_consumer_lag{job="redraft", topic="small.input"}
        values: 0+1x40
      - series: redraft_consumer_lag{job="redraft", topic="steady.input"}
        values: 5000x40
      - series: redraft_consumer_lag{job="redraft", topic="draining.input"}
        values: 9000-100x40
    alert_rule_test:
      - {alertname: RedraftLagGrowing, eval_time: 20m}
      - alertname: RedraftLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, topic: a.input}
            exp_annotations: {summary: "a.input has 600 unfinished messages, and rising."}

  - name: a burst that then drains
    interval: 1m
    input_series:
      - series: redraft_consumer_lag{job="redraft", topic="a.input"}
        values: 0x14 9000-100x40
    alert_rule_test:
      - {alertname: RedraftLagGrowing, eval_time: 24m}
      - {alertname: RedraftLagGrowing, eval_time: 31m}

  - name: a message is four days old, then five
    interval: 1m
    input_series:
      - series: redraft_oldest_unfinished_seconds{job="redraft", topic="a.input"}
        values: 345600x9 432000x10
    alert_rule_test:
      - {alertname: RedraftNearRetention, eval_time: 9m}
      - alertname: RedraftNearRetention
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical, topic: a.input}
            exp_annotations: {summary: "Kafka will soon delete unfinished messages from a.input."}

  - name: two workers report one daily budget, which resets at midnight
    interval: 1m
    input_series:
      - series: redraft_budget_day_spent_tokens{job="redraft", instance="w1"}
        values: 890x4 950x4 0x4
      - series: redraft_budget_day_limit_tokens{job="redraft", instance="w1"}
        values: 1000x15
      - series: redraft_budget_day_spent_tokens{job="redraft", instance="w2"}
        values: 890x4 950x4 0x4
      - series: redraft_budget_day_limit_tokens{job="redraft", instance="w2"}
        values: 1000x15
    alert_rule_test:
      - {alertname: RedraftDailyBudgetNearlySpent, eval_time: 4m}
      - alertname: RedraftDailyBudgetNearlySpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning}
            exp_annotations: {summary: "95% of today's tokens are spent."}
      - {alertname: RedraftDailyBudgetNearlySpent, eval_time: 11m}

  - name: the month's dollars run out while the day's do not
    interval: 1m
    input_series:
      - series: redraft_budget_day_spent_dollars{job="redraft"}
        values: 1x15
      - series: redraft_budget_day_limit_dollars{job="redraft"}
        values: 10x15
      - series: redraft_budget_month_spent_dollars{job="redraft"}
        values: 80x5 95x10
      - series: redraft_budget_month_limit_dollars{job="redraft"}
        values: 100x15
    alert_rule_test:
      - {alertname: RedraftMoneyNearlySpent, eval_time: 5m}
      - alertname: RedraftMoneyNearlySpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning}
            exp_annotations: {summary: "95% of the day's or the month's dollars are spent."}

  - name: a bad prompt is deployed
    interval: 1m
    input_series:
      - series: redraft_condition{job="redraft", agent="a", condition="prompt"}
        values: 0x9 1x10
    alert_rule_test:
      - {alertname: RedraftMostDocumentsGiveUp, eval_time: 9m}
      - alertname: RedraftMostDocumentsGiveUp
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical, agent: a}
            exp_annotations: {summary: "Over half of the recent documents of a gave up."}

  - name: retries over the limit, under it, and of too few documents
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="under"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="few"}
        values: 0x20 3x40
      - series: redraft_records_retried_total{job="redraft", agent="a"}
        values: 0+11x60
      - series: redraft_records_retried_total{job="redraft", agent="under"}
        values: 0+9x60
      - series: redraft_records_retried_total{job="redraft", agent="few"}
        values: 0x20 3x40
    alert_rule_test:
      - {alertname: RedraftRetryRateHigh, eval_time: 10m}
      - alertname: RedraftRetryRateHigh
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a}
            exp_annotations: {summary: "a retries 11% of its documents."}

  - name: corrections over the limit, under it, and of too few documents
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="under"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="few"}
        values: 0x20 3x40
      - series: redraft_tokens_total{job="redraft", agent="a", phase="first"}
        values: 0+790x60
      - series: redraft_tokens_total{job="redraft", agent="a", phase="correction"}
        values: 0+210x60
      - series: redraft_tokens_total{job="redraft", agent="under", phase="first"}
        values: 0+810x60
      - series: redraft_tokens_total{job="redraft", agent="under", phase="correction"}
        values: 0+190x60
      - series: redraft_tokens_total{job="redraft", agent="few", phase="first"}
        values: 0x20 300x40
      - series: redraft_tokens_total{job="redraft", agent="few", phase="correction"}
        values: 0x20 900x40
    alert_rule_test:
      - {alertname: RedraftCorrectionCostHigh, eval_time: 10m}
      - alertname: RedraftCorrectionCostHigh
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a}
            exp_annotations: {summary: "a spends 21% of its tokens on corrections."}

  - name: a rule that is often left broken, one that seldom is, and too few documents
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="under"}
        values: 0+100x60
      - series: redraft_records_total{job="redraft", agent="few"}
        values: 0x20 3x40
      - series: redraft_exhausted_total{job="redraft", agent="a", field="date", rule="grounded"}
        values: 0+3x60
      - series: redraft_exhausted_total{job="redraft", agent="a", field="total", rule="minimum"}
        values: 0+1x60
      - series: redraft_exhausted_total{job="redraft", agent="few", field="date", rule="grounded"}
        values: 0x20 3x40
    alert_rule_test:
      - {alertname: RedraftRuleExhaustsAttempts, eval_time: 4m}
      - alertname: RedraftRuleExhaustsAttempts
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a, field: date, rule: grounded}
            exp_annotations: {summary: "Corrections of a do not mend date (grounded)."}

  - name: a rule that the first documents all leave broken, before any scrape has seen it
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a"}
        values: 0x9 24x50
      - series: redraft_exhausted_total{job="redraft", agent="a", field="date", rule="grounded"}
        values: _x10 24x50
    alert_rule_test:
      - alertname: RedraftRuleExhaustsAttempts
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a, field: date, rule: grounded}
            exp_annotations: {summary: "Corrections of a do not mend date (grounded)."}
      - {alertname: RedraftRuleExhaustsAttempts, eval_time: 50m}

  - name: messages that expire under a worker, or before its first scrape
    interval: 1m
    input_series:
      - series: redraft_expired_total{job="redraft", topic="a.input"}
        values: 0x19 400x100
      - series: redraft_expired_total{job="redraft", topic="b.input"}
        values: _x20 7x100
    alert_rule_test:
      - {alertname: RedraftDocumentsExpired, eval_time: 19m}
      - alertname: RedraftDocumentsExpired
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: redraft, severity: critical, topic: a.input}
            exp_annotations: {summary: "Kafka deleted messages of a.input before they were read."}
          - exp_labels: {job: redraft, severity: critical, topic: b.input}
            exp_annotations: {summary: "Kafka deleted messages of b.input before they were read."}
      - {alertname: RedraftDocumentsExpired, eval_time: 100m}

  - name: one dead letter among fallbacks, and later a missed scrape
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a", status="dead-letter"}
        values: 0x19 1x19 stale 1x30
      - series: redraft_records_total{job="redraft", agent="a", status="fallback"}
        values: 0+5x70
    alert_rule_test:
      - {alertname: RedraftDeadLetters, eval_time: 19m}
      - alertname: RedraftDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a}
            exp_annotations: {summary: "a has new dead letters."}
      - {alertname: RedraftDeadLetters, eval_time: 38m}
      - {alertname: RedraftDeadLetters, eval_time: 55m}

  - name: dead letters before a worker's first scrape
    interval: 1m
    input_series:
      - series: redraft_records_total{job="redraft", agent="a", status="dead-letter"}
        values: _x10 2x30
    alert_rule_test:
      - alertname: RedraftDeadLetters
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a}
            exp_annotations: {summary: "a has new dead letters."}
      - {alertname: RedraftDeadLetters, eval_time: 30m}

  - name: a queue that grows old, and a threshold that is proved, withdrawn and proved again
    interval: 1m
    input_series:
      - series: redraft_review_oldest_seconds{job="redraft", agent="a"}
        values: 258000+60x40
      - series: redraft_review_threshold{job="redraft", agent="a", step="a"}
        values: 1x9 0.9x9 1x9 0.95x9
      - series: redraft_review_withdrawals{job="redraft", agent="a", step="a"}
        values: 0x19 1x19
      - series: redraft_review_slowed{job="redraft", agent="a", step="a", reason="audits_hold_credit"}
        values: 1x19 0x19
      - series: redraft_review_slowed{job="redraft", agent="a", step="a", reason="withdrawn"}
        values: 0x19 1x19
    alert_rule_test:
      - {alertname: RedraftAuditsHoldAutomation, eval_time: 10m}
      - alertname: RedraftAuditsHoldAutomation
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a, step: a}
            exp_annotations:
              summary: Audits of a wait, so records that would go out are sent to a person.
      - {alertname: RedraftAuditsHoldAutomation, eval_time: 38m}
      - {alertname: RedraftReviewsWaiting, eval_time: 19m}
      - alertname: RedraftReviewsWaiting
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a}
            exp_annotations: {summary: "A document of a has waited over three days for a person."}
      - {alertname: RedraftBoundWithdrawn, eval_time: 5m}
      - alertname: RedraftBoundWithdrawn
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: redraft, severity: warning, agent: a, step: a}
            exp_annotations:
              summary: The audit of a found too many wrong records, so all now go to a person.
      - {alertname: RedraftBoundWithdrawn, eval_time: 35m}
