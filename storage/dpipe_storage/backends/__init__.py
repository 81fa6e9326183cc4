"""Where a store's files are kept: in a folder, or in S3."""
