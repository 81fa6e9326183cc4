"""A base that is split into smaller stores, which bid for each situation."""
