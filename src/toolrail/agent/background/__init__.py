"""Work on stored runs that no caller waits for. `Agent.worker`, `Agent.recover` and the service are built on it."""
