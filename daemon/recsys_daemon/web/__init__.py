"""The HTTP interface: probes, metrics, the API and the console."""
