# Statecar's alerts, as a plain Prometheus rule file. docs/runbook.md has an entry for each.
# Queries name the sidecars' job: daprd has series of the same names, and Dapr's own job may scrape them too.
groups:
  - name: statecar-apps
    rules:
      - alert: StatecarStoreDown
        expr: |
          min by (namespace, app_id, component) (
            statecar_store_healthy{job=~".*statecar-sidecars"}
            unless statecar_store_removed{job=~".*statecar-sidecars"} == 1
          ) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.app_id }} cannot use the store {{ $labels.component }}."

      - alert: StatecarCallsFailing
        # Failures over failures and successes. A caller's own mistakes and conflicts count as neither.
        # Calls that ended before they named a store, as in a rollout, have no successes to be weighed against.
        # So they count only for a sidecar that has no store.
        expr: |
          sum by (namespace, app_id, component) (
            rate(statecar_errors_total{
              job=~".*statecar-sidecars", fault=~"server|timeout",
              reason!~"OVERLOADED|DAPR_STATE_NOT_.*|NO_ACTOR_STORE"
            }[5m])
            unless on (job, instance, component) max_over_time(statecar_stores{job=~".*statecar-sidecars"}[5m]) > 0
          )
          / sum by (namespace, app_id, component) (
            rate(statecar_errors_total{job=~".*statecar-sidecars", fault=~"server|timeout"}[5m])
            or rate(dapr_component_state_count{job=~".*statecar-sidecars", success="true"}[5m])
          ) > 0.05
          unless on (namespace, app_id, component) statecar_store_healthy{job=~".*statecar-sidecars"} == 0
        # Longer than the window, so that one burst wakes nobody.
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the calls of {{ $labels.namespace }}/{{ $labels.app_id }}
            to the store {{ $labels.component }} fail.

      - alert: StatecarNoSuchStore
        # A sidecar that never had the store does not name it: no label comes from a request.
        expr: |
          sum by (namespace, app_id, component) (
            rate(statecar_errors_total{
              job=~".*statecar-sidecars", reason=~"DAPR_STATE_NOT_.*|NO_ACTOR_STORE|ERR_LOCK_STORE_NOT_FOUND"
            }[5m])
          ) > 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.app_id }} keeps calling a store that it does not have."

      - alert: StatecarCallsSlow
        # Locks wait, and queries scan, by design.
        expr: |
          histogram_quantile(0.95, sum by (namespace, app_id, component, le) (
            rate(dapr_component_state_latencies_bucket{
              job=~".*statecar-sidecars", success="true", operation=~"get|set|delete|transaction"
            }[5m])
          )) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 5% of the calls of {{ $labels.namespace }}/{{ $labels.app_id }}
            to the store {{ $labels.component }} take more than a second.

      - alert: StatecarOverloaded
        expr: |
          sum by (namespace, app_id, component, pod) (
            rate(statecar_refusals_total{job=~".*statecar-sidecars", reason="overload"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} is full,
            and refuses calls to the store {{ $labels.component }}.

      - alert: StatecarSidecarDown
        expr: max by (namespace, app_id, pod) (up{job=~".*statecar-sidecars"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot reach the sidecar of the pod {{ $labels.namespace }}/{{ $labels.pod }}."

      - alert: StatecarEditNotApplied
        # The operator speaks for a Component that no sidecar has, such as an idle CronJob's.
        expr: |
          max by (namespace, app_id, component) (
            statecar_store_ready{job=~".*statecar-sidecars"} == 0
            and statecar_store_healthy{job=~".*statecar-sidecars"} == 1
          )
          or max by (namespace, component) (label_replace(
            statecar_operator_component_condition{status="False"} == 1
            and on (namespace, name) statecar_operator_component_sidecars == 0,
            "component", "$1", "name", "(.*)"
          ))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The latest edit of the Component {{ $labels.namespace }}/{{ $labels.component }} does not load."

      - alert: StatecarStoreLost
        # An app gets every Component with no scopes, and does not miss one that it never called.
        expr: |
          max by (namespace, app_id, component) (
            statecar_store_removed{job=~".*statecar-sidecars"} == 1
            and on (job, instance, component) dapr_component_state_count{job=~".*statecar-sidecars"} > 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.app_id }} has lost the store {{ $labels.component }}:
            it was deleted, or its scopes leave the app out.

      - alert: StatecarMoveBlocked
        expr: |
          max by (namespace, app_id, component) (
            statecar_move_phase{job=~".*statecar-sidecars", phase="Blocked"}
          ) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The move of the store {{ $labels.component }} of {{ $labels.namespace }}/{{ $labels.app_id }} is blocked."

      - alert: StatecarIndexBlocked
        expr: |
          max by (namespace, app_id, component) (statecar_index_blocked{job=~".*statecar-sidecars"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            An index of the store {{ $labels.component }} of {{ $labels.namespace }}/{{ $labels.app_id }}
            is not usable, so queries scan.

  - name: statecar-operator
    rules:
      - alert: StatecarOperatorDown
        # The oldest ready replica leads, so none leads if none is ready.
        expr: absent(statecar_operator_leading == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the Statecar operator is ready, so no pod that asks for a sidecar can start.

      - alert: StatecarCertificateExpiring
        # Renewal is due with a third of the life left, so a certificate that is short-lived by design is quiet.
        expr: |
          min by (namespace) (
            0 < statecar_operator_certificate_expiry_timestamp_seconds < time() + 14 * 86400
            and 6 * (statecar_operator_certificate_expiry_timestamp_seconds - time())
            < statecar_operator_certificate_expiry_timestamp_seconds - statecar_operator_certificate_start_timestamp_seconds
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of the Statecar operator was not renewed, and expires at {{ $value | humanizeTimestamp }}."
