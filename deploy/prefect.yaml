# On-demand deployments of the installed flows. docs/deployment.md has the commands.
name: dpipe
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: ingest
    entrypoint: flows.dpipe_flows.ingest
    work_pool: &pool
      name: dpipe

  - name: fit
    entrypoint: flows.dpipe_flows.fit
    work_pool: *pool
    # A fit takes all the cores that it finds.
    concurrency_limit: 1

  - name: evaluate
    entrypoint: flows.dpipe_flows.evaluate
    work_pool: *pool
