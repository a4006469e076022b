"""What the stages stand on: the config, a run's context and record, the state folder and the cluster."""
