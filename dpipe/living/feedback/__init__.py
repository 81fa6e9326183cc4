"""Recording a service's decisions, confirming them as experiences, and erasing their records."""
