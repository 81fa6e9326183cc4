"""The commands' exit statuses, which docs/reference/commands.md explains."""

DAMAGED = 1
USER_MISTAKE = 2
NEEDS_ATTENTION = 3
