# Deployments of the installed flows. docs/how-to/schedule.md has the commands.
name: dpipe
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: refit
    entrypoint: dpipe_app.flows.refit
    work_pool: &pool
      name: dpipe
    schedules:
      - cron: "*/15 * * * *"
    # From the environment of `prefect deploy`.
    parameters:
      store: "{{ $DPIPE_STORE }}"
      inbox: "{{ $DPIPE_INBOX }}"
      keep: 10
      cluster: &cluster
        scheduler: "{{ $DPIPE_SCHEDULER }}"
    # A run that is due while another goes on would find the same files.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  - name: fit
    entrypoint: dpipe_app.flows.fit
    work_pool: *pool
    parameters: &on_demand
      store: "{{ $DPIPE_STORE }}"
      cluster: *cluster
    # A fit takes all the cores that it finds.
    concurrency_limit: 1

  - name: evaluate
    entrypoint: dpipe_app.flows.evaluate
    work_pool: *pool
    parameters: *on_demand

  - name: decide
    entrypoint: dpipe_app.flows.decide
    work_pool: *pool
    parameters: *on_demand

  - name: add
    entrypoint: dpipe_app.flows.add
    work_pool: *pool
    parameters:
      store: "{{ $DPIPE_STORE }}"

  - name: confirm
    entrypoint: dpipe_app.flows.confirm
    work_pool: *pool
    parameters:
      store: "{{ $DPIPE_STORE }}"

  # Give it a schedule once decisions are recorded, and an automation on prefect.flow-run.Alert.
  - name: monitor
    entrypoint: dpipe_app.flows.monitor
    work_pool: *pool
    parameters:
      store: "{{ $DPIPE_STORE }}"

  - name: wavelets
    entrypoint: dpipe_app.flows.wavelets
    work_pool: *pool
    parameters: *on_demand

  - name: groups
    entrypoint: dpipe_app.flows.groups
    work_pool: *pool
    parameters: *on_demand

  - name: split
    entrypoint: dpipe_app.flows.split
    work_pool: *pool
    parameters: *on_demand

  - name: policy
    entrypoint: dpipe_app.flows.policy
    work_pool: *pool
    parameters: *on_demand
