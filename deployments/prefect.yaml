# For an existing Prefect server and a process work pool named "recmill", whose workers have recmill installed:
#
#   RECMILL_CONFIG=/srv/recs/recmill.toml prefect deploy --all --prefect-file deployments/prefect.yaml
#
# RECMILL_CONFIG is the config's path on the workers. Give the workers any variables that the config uses.
name: recmill

definitions:
  pool: &pool
    name: recmill
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
  parameters: &parameters
    config: "{{ $RECMILL_CONFIG }}"

# The flows come from the installed package, so there is nothing to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "."

deployments:
  - name: run
    entrypoint: recmill.flows.pipelines.run
    work_pool: *pool
    parameters: *parameters
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
  - name: refresh
    entrypoint: recmill.flows.pipelines.refresh
    work_pool: *pool
    parameters: *parameters
    schedules:
      - cron: "30 * * * *"
        timezone: UTC
  - name: evaluate
    entrypoint: recmill.flows.pipelines.compare
    work_pool: *pool
    parameters: *parameters
  - name: backfill
    entrypoint: recmill.flows.pipelines.backfill
    work_pool: *pool
    parameters: *parameters
