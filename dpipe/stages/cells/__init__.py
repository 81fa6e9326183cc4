"""The cells stage: encode the experiences, and lay them out in shards of nearby situations."""
