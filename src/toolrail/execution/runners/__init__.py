"""What finally runs a call: a function, in a thread, a task or a process; or calls of its own."""
