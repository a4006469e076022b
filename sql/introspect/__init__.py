"""Looking over a database, to propose a first config."""
