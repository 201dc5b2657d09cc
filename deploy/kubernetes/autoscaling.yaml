# An example. To use it, add it to kustomization.yaml and take "replicas" out of worker.yaml.
# It needs a custom metrics adapter. This is the rule for prometheus-adapter:
#
#   seriesQuery: sandyard_jobs_waiting{namespace!="",pod!=""}
#   resources: {overrides: {namespace: {resource: namespace}, pod: {resource: pod}}}
#   metricsQuery: sum(avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m])) by (<<.GroupBy>>)
#
# Jobs also wait for their own session's turn and for a tenant's quota, which no further worker helps: keep maxReplicas modest.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: worker, namespace: sandyard}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: sandyard_jobs_waiting}
        target: {type: AverageValue, averageValue: "8"}
  behavior:
    # Each worker that goes drops its sandboxes' outbound connections.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
