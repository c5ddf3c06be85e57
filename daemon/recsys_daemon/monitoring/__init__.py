"""What the daemon tells its operators: logs, metrics and health."""
